"""Finds a file or folder that the author's code names."""

import sys
from pathlib import Path
from typing import Literal


def find(given: str | Path, kind: Literal["file", "folder"], purpose: str) -> Path:
    """Look beside the agent file, which is first on `sys.path`, and then in the working directory."""
    if not isinstance(given, str | Path):
        raise TypeError(f"{purpose} must be a path, not {type(given).__name__}")
    for path in (Path(base, Path(given).expanduser()) for base in (sys.path[0], ".")):
        if path.is_dir() if kind == "folder" else path.is_file():
            return path.resolve()
    raise ValueError(f"{purpose}: there is no {kind} {given}")

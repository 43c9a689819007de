"""Writes a file that holds what callers said."""

import os
import stat
from pathlib import Path


def write_private(path: Path, data: bytes) -> None:
    """Only its owner can read it, even if it was there before."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # and not a pipe or a device
            path.chmod(0o600)
            file.truncate()
        file.write(data)

"""The folder that an author gives to a tool."""

import os
from pathlib import Path

from voice_server.errors import VoiceServerError

MOUNT = "/workspace"  # where the sandbox shows the folder, so a model may copy such a path from its output


def existing_folder(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise VoiceServerError(f"The workspace {path} is not a folder. Create it first.")
    return path


def open_folder(name: str | Path, inside: int | None = None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=inside)

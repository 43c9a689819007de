"""Opens paths inside one folder only, even while other code renames things or plants links in it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from voice_server.errors import VoiceServerError
from voice_server.tools.tool import ToolError

MOUNT = "/workspace"  # where the sandbox shows the folder, so a model may copy such a path from its output


def existing_folder(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise VoiceServerError(f"The workspace {path} is not a folder. Create it first.")
    return path


def open_folder(name: str | Path, inside: int | None = None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=inside)


@contextmanager
def located(root: Path, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and its last name. System errors become words for the model."""
    *parents, name = _names(path) or ["."]
    folder = open_folder(root)
    try:
        for parent in parents:
            if create and not os.access(parent, os.F_OK, dir_fd=folder, follow_symlinks=False):
                os.mkdir(parent, dir_fd=folder)
            folder, outer = open_folder(parent, folder), folder
            os.close(outer)
        yield folder, name
    except OSError as error:
        reasons: dict[int | None, str] = {
            errno.ELOOP: "It is a link, and links are not followed",
            errno.ENOTDIR: "Part of it is not a folder, and links are not followed",
            errno.ENXIO: "It is not an ordinary file",
        }
        raise ToolError(f"{path[:200]}: {reasons.get(error.errno, error.strerror)}.") from None
    finally:
        os.close(folder)


def _names(path: str) -> list[str]:
    if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in path):
        raise ToolError("The path holds a character that no file name can.")
    given = PurePosixPath(path)
    if given.is_relative_to(MOUNT):
        given = given.relative_to(MOUNT)
    if given.is_absolute() or ".." in given.parts:
        raise ToolError("Give a path inside the workspace, such as notes.txt, without .. or a leading /.")
    return list(given.parts)

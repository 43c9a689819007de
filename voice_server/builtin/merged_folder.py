"""Opens paths in a caller's layers only, even while other code renames things or plants links in them.

The caller's layer is in the format of Linux's overlay file system, which the sandbox mounts it with.
"""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from voice_server.builtin.layers import MOUNT, Layers, open_folder
from voice_server.plain_text import without_surrogates
from voice_server.store.project_file import ID_FILE
from voice_server.tools.tool import ToolError

MAX_DEPTH = 64
OPAQUE = "user.overlay.opaque"  # marks a folder that was made after the author's of that name was deleted
REASONS: dict[int | None, str] = {
    errno.ELOOP: "It is a link, and links are not followed",
    errno.ENOTDIR: "Part of it is not a folder, and links are not followed",
    errno.ENXIO: "It is not an ordinary file",
}


@dataclass(frozen=True)
class MergedFolder:
    """One folder of a workspace, seen through all of its layers."""

    layers: list[int]  # this folder, open in each layer that has it, the caller's first
    data_dir: os.stat_result | None
    closing: ExitStack

    def holder_of(self, name: str) -> int:
        """Return the descriptor of the top layer that has `name`.

        Raise `OSError` if the entry is missing, deleted, or one of the server's own.
        """
        if name.casefold() == ID_FILE:
            raise _error(errno.EACCES)
        for layer in self.layers:
            if status := _status(layer, name):
                if self._is_data_dir(status):
                    raise _error(errno.EACCES)
                if is_deletion(status):
                    break
                return layer
        raise _error(errno.ENOENT)

    def names(self) -> Iterator[str]:
        """Yield the name of each visible entry, with a slash after a folder's."""
        seen = {ID_FILE}
        for layer in self.layers:
            with os.scandir(layer) as entries:
                for entry in entries:
                    status = None if entry.name in seen else _status(layer, entry.name)
                    seen.add(entry.name)
                    if status and not is_deletion(status) and not self._is_data_dir(status):
                        yield entry.name + "/" * stat.S_ISDIR(status.st_mode)

    def enter(self, name: str) -> "MergedFolder":
        """Open a subfolder in each layer that contributes to it."""
        opened: list[int] = []
        for layer in self.layers[self.layers.index(self.holder_of(name)) :]:
            if opened and (_is_opaque(opened[-1]) or not self._has_folder(layer, name)):
                break
            opened.append(open_folder(name, layer))
            self.closing.callback(os.close, opened[-1])
        return replace(self, layers=opened)

    def make(self, name: str) -> None:
        """Create a folder in the top layer, unless that would cover a file or a link."""
        top = self.layers[0]
        with suppress(FileNotFoundError):
            self.enter(name)
        if deleted := (status := _status(top, name)) and is_deletion(status):
            os.unlink(name, dir_fd=top)
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=top)
        if deleted and sys.platform == "linux":
            os.setxattr(self.enter(name).layers[0], OPAQUE, b"y")

    def _has_folder(self, layer: int, name: str) -> bool:
        status = _status(layer, name)
        return status is not None and stat.S_ISDIR(status.st_mode) and not self._is_data_dir(status)

    def _is_data_dir(self, status: os.stat_result) -> bool:
        return self.data_dir is not None and os.path.samestat(status, self.data_dir)


@contextmanager
def located(layers: Layers, path: str, *, create: bool = False) -> Iterator[tuple[MergedFolder, str]]:
    """Yield the folder that holds `path`, and the path's last name.

    With `create`, that folder is made in the top layer, which can then be written to. An `OSError` becomes a
    `ToolError` for the model.
    """
    *parents, name = _names(path) or ["."]
    try:
        with ExitStack() as closing:
            opened = []
            for root in filter(None, (layers.own, layers.author)):
                opened.append(open_folder(root))
                closing.callback(os.close, opened[-1])
            data_dir = layers.data_dir.stat() if layers.data_dir and layers.data_dir.exists() else None
            folder = MergedFolder(opened, data_dir, closing)
            for parent in parents:
                if create:
                    folder.make(parent)
                folder = folder.enter(parent)
            yield folder, name
    except OSError as error:
        raise ToolError(f"{path[:200]}: {REASONS.get(error.errno, error.strerror)}.") from None


def is_deletion(status: os.stat_result) -> bool:
    """Return whether an entry is a whiteout, which hides the author's file of that name from a caller."""
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def _is_opaque(folder: int) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(folder, OPAQUE) == b"y"
    return False


def _status(folder: int, name: str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    return None


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _names(path: str) -> list[str]:
    if "\0" in path or without_surrogates(path) != path:
        raise ToolError("The path holds a character that no file name can.")
    given = PurePosixPath(path)
    if given.is_relative_to(MOUNT):
        given = given.relative_to(MOUNT)
    if given.is_absolute() or ".." in given.parts:
        raise ToolError("Give a path inside the workspace, such as notes.txt, without .. or a leading /.")
    if len(given.parts) > MAX_DEPTH:
        raise ToolError(f"The path goes through more than {MAX_DEPTH} folders.")
    return list(given.parts)

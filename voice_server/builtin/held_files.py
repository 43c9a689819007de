"""Finds the files that a sandbox holds open, which its overlay goes on showing as they were."""

import os
import stat
from contextlib import suppress
from pathlib import Path, PurePosixPath

from voice_server.builtin.folder import MOUNT
from voice_server.builtin.layers import Layers
from voice_server.builtin.merged_folder import located
from voice_server.tools.tool import ToolError


def held_paths(init: int) -> set[PurePosixPath]:
    """What is open, mapped or a working folder in the workspace, and the folders above it."""
    names: list[str] = []
    with suppress(OSError):
        for process in Path(f"/proc/{init}/root/proc").glob("[0-9]*"):
            with suppress(OSError):  # it has ended
                for link in (process / "cwd", *(process / "fd").iterdir()):
                    with suppress(OSError):
                        names.append(str(link.readlink()))
                maps = os.fsdecode((process / "maps").read_bytes())
                names += (line.split(maxsplit=5)[-1] for line in maps.split("\n") if f" {MOUNT}/" in line)
    paths = (path.relative_to(MOUNT) for path in map(PurePosixPath, names) if path.is_relative_to(MOUNT))
    return {each for path in paths for each in (path, *path.parents) if each.parts}


def is_stale(path: PurePosixPath, init: int, layers: Layers) -> bool:
    """Whether the sandbox sees something else at `path` than the file tools do."""
    before = _in_layers(path, layers)
    try:
        seen = os.lstat(f"/proc/{init}/root{MOUNT}/{path}")
    except OSError:
        return False  # deleted in the sandbox, which has then let go of the name
    after = _in_layers(path, layers)
    if not (before and after and seen.st_nlink):
        return True
    # An overlay has inode numbers of its own. A job may be writing, so the time can be anywhere between.
    same_kind = stat.S_IFMT(seen.st_mode) == stat.S_IFMT(after.st_mode)
    return not (same_kind and before.st_ctime_ns <= seen.st_ctime_ns <= after.st_ctime_ns)


def _in_layers(path: PurePosixPath, layers: Layers) -> os.stat_result | None:
    with suppress(ToolError), located(layers, str(path)) as (folder, name):
        return os.stat(name, dir_fd=folder.holder_of(name), follow_symlinks=False)
    return None

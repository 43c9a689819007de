"""Mounts a caller's own files over the author's, for one sandbox. Nothing is copied until it is changed.

bubblewrap has overlays only from 0.11, and cannot refresh one, so it is started in a namespace that has it.
"""

import os
import shutil
import stat
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from voice_server.builtin.layers import MOUNT, Layers
from voice_server.builtin.merged_folder import located
from voice_server.tools.tool import ToolError

REFRESH_SECONDS = 10
# The layers are named by links, because a mount's options cannot hold every path, and code can read them.
# Device 0:0 in a layer hides what is under it. Without `volatile`, unmounting flushes the whole disk.
SCRIPT = """set -e
cd "$1"; mkdir work parts; mount -n -t tmpfs none parts; cd parts; mkdir hiding merged
ln -s "$2" author; ln -s "$3" own; shift 3
while [ "$1" != -- ]; do mkdir -p "hiding/$(dirname "$1")"; mknod "hiding/$1" c 0 0; shift; done; shift
mount -n -t overlay -o userxattr,volatile,lowerdir=hiding:author,upperdir=own,workdir=../work none merged || {
echo "Each caller's files need an overlay: Linux 5.11 or later, data_dir on a local disk or volume, and" \
"no other file system mounted inside the folder. With shared=True none is needed"; exit 1; }
chmod -R u+rwx ../work; cd /; exec "$@"
"""


class Overlay:
    """The overlay mount of one sandbox. `launcher` is the command prefix that mounts it at `merged`."""

    def __init__(self, layers: Layers) -> None:
        self._author, self._inode = layers.author, layers.author.stat().st_ino
        # The kernel needs its work folder on the same file system as the caller's files.
        self._scratch = Path(tempfile.mkdtemp(prefix="shell-", dir=layers.written.parent))
        self.merged = self._scratch / "parts" / "merged"
        paths = [self._scratch, layers.author, layers.written, *(f"./{path}" for path in layers.hidden())]
        self.launcher = ["unshare", "-Urm", "sh", "-c", SCRIPT, "sh", *map(str, paths), "--"]

    @property
    def in_place(self) -> bool:
        """Whether the caller's private folder and the author's folder are still those that were mounted."""
        return self._scratch.is_dir() and self._author.stat().st_ino == self._inode

    def refresh(self, launched: int) -> None:
        """Make the mount forget the names that no process holds, so that changes from outside show."""
        entering = ["nsenter", "--target", str(launched), "--user", "--mount", "--preserve-credentials"]
        remount = ["mount", "-n", "-o", "remount", "none", str(self.merged)]
        subprocess.run(
            [*entering, *remount], env={}, check=True, capture_output=True, timeout=REFRESH_SECONDS
        )

    def remove(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)


def held_paths(init: int) -> set[PurePosixPath]:
    """Return the workspace's paths that a sandbox holds, which its overlay goes on showing as they were.

    These are open or mapped files, working folders, and the folders above them.
    """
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
    """Return whether the sandbox sees something else at `path` than the file tools do."""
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

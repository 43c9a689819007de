"""Mounts a caller's own files over the author's, for one sandbox. Nothing is copied until it is changed.

bubblewrap has overlays only from 0.11, and cannot refresh one, so it is started in a namespace that has it.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

from voice_server.builtin.layers import Layers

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
    def __init__(self, layers: Layers) -> None:
        self._author, self._inode = layers.author, layers.author.stat().st_ino
        # The kernel needs its work folder on the same file system as the caller's files.
        self._scratch = Path(tempfile.mkdtemp(prefix="shell-", dir=layers.written.parent))
        self.merged = self._scratch / "parts" / "merged"
        paths = [self._scratch, layers.author, layers.written, *(f"./{path}" for path in layers.hidden())]
        self.launcher = ["unshare", "-Urm", "sh", "-c", SCRIPT, "sh", *map(str, paths), "--"]

    @property
    def in_place(self) -> bool:
        """False once the caller's private folder has been moved or deleted, or the author's replaced."""
        return self._scratch.is_dir() and self._author.stat().st_ino == self._inode

    def refresh(self, launched: int) -> None:
        """Makes the mount forget the names that no process holds, so that changes from outside show."""
        entering = ["nsenter", "--target", str(launched), "--user", "--mount", "--preserve-credentials"]
        remount = ["mount", "-n", "-o", "remount", "none", str(self.merged)]
        subprocess.run(
            [*entering, *remount], env={}, check=True, capture_output=True, timeout=REFRESH_SECONDS
        )

    def remove(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

"""Measures what a sandbox uses in total, which no rlimit can bound."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from voice_server.builtin.layers import open_folder
from voice_server.builtin.merged_folder import MAX_DEPTH, is_deletion

ENTRY_BYTES = 4096  # the least that a file counts for, so that many empty ones fill the quota too
UNMEASURABLE = 2**60
MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap|VmPTE):\s+(\d+) kB", re.MULTILINE)


@dataclass
class Usage:
    """The totals of a sandbox's processes. `memory` is in bytes."""

    threads: int = 0
    memory: int = 0
    cpu_ticks: int = 0


class Meter:
    """A gauge of one sandbox. It reads the sandbox's own /proc, which lists its processes and no others."""

    def __init__(self, init: int, folder: Path) -> None:
        self._root = f"/proc/{init}/root"
        self._folder = folder

    def processes(self, most: int) -> Usage:
        """Add up the processes' usage, stopping above `most` threads. Files in /tmp count as memory."""
        usage = Usage(memory=self._tmp_bytes())
        for process in self._processes():
            with suppress(FileNotFoundError, ProcessLookupError):
                fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
                usage.threads += max(int(fields[17]), 1)
                usage.cpu_ticks += sum(map(int, fields[11:15]))
                if usage.threads > most:
                    break
                for thread in (process / "task").iterdir():  # the first may have ended while others run
                    if sizes := MEMORY.findall((thread / "status").read_bytes()):
                        usage.memory += 1024 * sum(map(int, sizes))
                        break
        return usage

    def disk(self, most: int) -> int:
        """Return the bytes in the workspace, /tmp and deleted files. Counting may stop above `most`."""
        return folder_bytes(self._folder, most) + self._tmp_bytes() + self._deleted_bytes()

    def _processes(self) -> list[Path]:
        return [path for path in Path(self._root, "proc").iterdir() if path.name.isdigit()]

    def _tmp_bytes(self) -> int:
        tmp = os.statvfs(f"{self._root}/tmp")
        return (tmp.f_blocks - tmp.f_bfree) * tmp.f_frsize + (tmp.f_files - tmp.f_ffree) * ENTRY_BYTES

    def _deleted_bytes(self) -> int:
        """Return the size of deleted files, which take their space for as long as they are open."""
        sizes, tmp = {}, Path(self._root, "tmp").stat().st_dev
        for process in self._processes():
            with suppress(OSError):
                for link in (process / "fd").iterdir():
                    with suppress(OSError):
                        if (file := link.stat()).st_nlink == 0 and file.st_dev != tmp:
                            sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
        return sum(sizes.values())


def folder_bytes(name: str | Path, most: float, inside: int | None = None, depth: int = 0) -> int:
    """Return the disk space under a folder, and stop counting above `most`.

    A folder that could hide files counts as `UNMEASURABLE`.
    """
    if depth > MAX_DEPTH:
        return UNMEASURABLE
    total = 0
    folder = open_folder(name, inside)
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError, NotADirectoryError):  # changed meanwhile
                    status = entry.stat(follow_symlinks=False)
                    total += 0 if is_deletion(status) else max(status.st_blocks * 512, ENTRY_BYTES)
                    if stat.S_ISDIR(status.st_mode):
                        try:
                            total += folder_bytes(entry.name, most - total, folder, depth + 1)
                        except PermissionError:  # another user's, such as lost+found, cannot be filled
                            total += UNMEASURABLE if status.st_uid == os.geteuid() else 0
                if total > most:
                    break
    finally:
        os.close(folder)
    return total

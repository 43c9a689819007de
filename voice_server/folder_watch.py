"""Tells of changes in a folder.

The watching is done by this file as a program, since `watchfiles` holds the interpreter while it walks a
large folder, and reads each change in Python.
"""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

CHANGED = b"changed\n"
GATHER_MS = 1000  # for which changes that keep coming are told as one


async def changes_in(folder: Path, *, only_python: bool = False) -> AsyncGenerator[None]:
    """Yield once the folder is being watched, and then after each change. Raise `OSError` if it cannot be."""
    command = sys.executable, "-P", __file__, str(folder), *["python"] * only_python
    watcher = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    assert watcher.stdout
    try:
        while (line := await watcher.stdout.readline()) == CHANGED:
            yield
        raise OSError(line.decode(errors="replace").strip() or "the watcher has ended")
    finally:
        with suppress(ProcessLookupError):
            watcher.kill()
        await watcher.communicate()


def _watch(folder: str, only_python: bool) -> None:
    import watchfiles

    def exit_with_server() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server
    threading.Thread(target=exit_with_server, daemon=True).start()
    wanted = watchfiles.PythonFilter() if only_python else watchfiles.DefaultFilter()
    batches = watchfiles.watch(
        folder, watch_filter=wanted, debounce=GATHER_MS, rust_timeout=50, yield_on_timeout=True
    )
    try:
        for number, changes in enumerate(batches):
            if changes or not number:
                os.write(sys.stdout.fileno(), CHANGED)
    except (OSError, RuntimeError) as error:
        print(error, flush=True)


if __name__ == "__main__":
    _watch(sys.argv[1], bool(sys.argv[2:]))

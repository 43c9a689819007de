"""Gives the system back the memory of a busy spell, which glibc would keep for good."""

import ctypes
import sys
from contextlib import suppress

BUSY_CALLS = 4  # fewer leave too little to be worth the next turn's page faults


class FreeMemory:
    """Returns free memory when the last call of a busy spell has ended, so that no audio waits for that."""

    def __init__(self) -> None:
        self._was_busy = False

    def note_calls(self, count: int) -> None:
        self._was_busy |= count >= BUSY_CALLS
        if self._was_busy and not count:
            self._was_busy = False
            _trim()


def _trim() -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no such function, and no need of it
            ctypes.CDLL(None).malloc_trim(0)

"""A deadline that does not count the time spent waiting for the caller."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Pauses an `asyncio.Timeout`."""

    def __init__(self, deadline: asyncio.Timeout) -> None:
        self._deadline: asyncio.Timeout | None = deadline
        self._waits, self._seconds_left = 0, 0.0

    def close(self) -> None:
        """Let go of the deadline, which cannot be rescheduled once its block has ended."""
        self._deadline = None

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Pause the deadline within the block. Such blocks may overlap."""
        now = asyncio.get_running_loop().time
        if self._deadline and not self._waits:
            self._seconds_left = (self._deadline.when() or 0) - now()
            self._deadline.reschedule(None)
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            if self._deadline and not self._waits:
                self._deadline.reschedule(now() + self._seconds_left)

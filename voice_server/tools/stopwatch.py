"""A deadline that does not count the time spent waiting for the caller."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self, deadline: asyncio.Timeout) -> None:
        self._deadline: asyncio.Timeout | None = deadline
        self._waits, self._seconds_left = 0, 0.0

    def close(self) -> None:
        self._deadline = None

    @contextmanager
    def stopped(self) -> Iterator[None]:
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

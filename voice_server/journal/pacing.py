"""Works through long journals without holding up audio.

Python code in a thread still takes the interpreter's lock from the event loop, for 5 ms each time that the
loop makes a system call. So this work gives the lock up by itself, far sooner, and only a few threads do it.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
STRETCH_SECONDS = 0.001  # of work, between rests
_working: set[int] = set()  # the ids of the paced threads that have a job


class PacedThread:
    """Runs jobs one at a time, in order. A job passes whatever it walks through to `paced`."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)

    async def run(self, job: Callable[[], T]) -> T:
        loop_thread = threading.get_ident()

        def work() -> T:
            if (own := threading.get_ident()) != loop_thread:  # a virtual loop has no threads
                _working.add(own)
            try:
                return job()
            finally:
                _working.discard(own)

        return await asyncio.get_running_loop().run_in_executor(self._thread, copy_context().run, work)


def paced(items: Iterable[T]) -> Iterator[T]:
    """Yield the items. In a paced thread, rest after each stretch: for longer if others are at work."""
    rests, until = threading.get_ident() in _working, time.perf_counter() + STRETCH_SECONDS
    for item in items:
        yield item
        if rests and time.perf_counter() > until:
            time.sleep(STRETCH_SECONDS * len(_working))
            until = time.perf_counter() + STRETCH_SECONDS

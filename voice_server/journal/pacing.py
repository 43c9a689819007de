"""Works through long journals without holding up audio."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from voice_server.tools.throttle import LOOK_SECONDS, throttled

T = TypeVar("T")


class PacedThread:
    """Runs jobs that compute, one at a time and in order, in a thread that gives way to the event loop.

    A long job is throttled. A short one ends before the throttle has looked, so the next waits as long again.
    """

    def __init__(self, name: str) -> None:
        self._thread, self._rests_until = ThreadPoolExecutor(1, name), 0.0

    async def run(self, job: Callable[[], T]) -> T:
        loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()

        def work() -> T:
            if threading.get_ident() == loop_thread:  # a virtual loop has no threads
                return job()
            time.sleep(max(self._rests_until - time.monotonic(), 0))
            began = time.thread_time()
            try:
                with throttled(loop):
                    return job()
            finally:
                self._rests_until = time.monotonic() + min(time.thread_time() - began, LOOK_SECONDS)

        return await loop.run_in_executor(self._thread, copy_context().run, work)

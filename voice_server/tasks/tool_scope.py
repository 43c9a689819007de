"""Carries a running tool's requests from its own thread to the server's event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from voice_server.token_bucket import TokenBucket
from voice_server.tools.call_control import CallError
from voice_server.tools.stopwatch import Stopwatch

T = TypeVar("T")
REQUESTS_PER_SECOND, REQUESTS_BURST = 100, 1000
TOO_FREQUENT = f"A ctx may be used {REQUESTS_PER_SECOND} times a second, after a burst of {REQUESTS_BURST}."
MOST_UNANSWERED = 100  # requests that are awaited at once


class ToolScope:
    """One run of a tool. It is made and closed on the server's loop, and used from any thread.

    A tool that has been given up on may still be running, so a closed scope takes no more requests.
    A tool that makes them faster than the loop should take them gets a `CallError`.
    """

    def __init__(self, deadline: asyncio.Timeout) -> None:
        self.is_open = True
        self._loop, self._stopwatch = asyncio.get_running_loop(), Stopwatch(deadline)
        self._waits: set[asyncio.Task[Any]] = set()
        self._requests = TokenBucket(REQUESTS_PER_SECOND, REQUESTS_BURST)
        self._unanswered = threading.Semaphore(MOST_UNANSWERED)
        self._wait_was_cancelled = False
        self._on_close: list[Callable[[], None]] = []

    @property
    def was_waiting(self) -> bool:
        """Whether the tool is waiting for the caller or a sub-task, or was when it was cancelled."""
        return bool(self._waits) or self._wait_was_cancelled

    def post(self, job: Callable[[], None]) -> None:
        """Schedule a function on the server's loop, unless the scope is closed."""
        if self.is_open:
            self._count_request()
            with suppress(RuntimeError):  # the server has stopped
                self._loop.call_soon_threadsafe(job, context=contextvars.Context())

    async def run(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine on the server's loop and return its result."""

        async def run_if_open() -> T:
            if not self.is_open:
                raise RuntimeError("the tool's context is used after the tool has ended")
            return await job()

        self._count_request()
        if not self._unanswered.acquire(blocking=False):
            raise CallError(f"A tool may wait for {MOST_UNANSWERED} things of its ctx at once.")
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run_if_open(), self._loop))
        finally:
            self._unanswered.release()

    async def wait(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine as `run` does, with the tool's deadline paused. Closing the scope cancels it."""
        return await self.run(lambda: self._with_deadline_paused(job()))

    def on_close(self, callback: Callable[[], None]) -> None:
        self._on_close.append(callback)

    def close(self) -> None:
        self.is_open = False
        self._stopwatch.close()
        for callback in self._on_close:
            callback()
        for wait in self._waits:
            wait.cancel()

    def _count_request(self) -> None:
        if not self._requests.spend():
            raise CallError(TOO_FREQUENT)

    async def _with_deadline_paused(self, job: Coroutine[Any, Any, T]) -> T:
        self._waits.add(wait := asyncio.create_task(job))
        try:
            with self._stopwatch.stopped():
                return await wait
        except asyncio.CancelledError:
            self._wait_was_cancelled = True
            raise
        finally:
            self._waits.discard(wait)

"""Background asyncio tasks that end with their owner."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar, cast

from voice_server.task_group import forget_cancellation

T = TypeVar("T")
CLEAN_UP_SECONDS = 1


async def within(seconds: float, waiting: Awaitable[object]) -> bool:
    """Wait for something for a time at most, and return whether it came."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await waiting
            return True
    return False


async def stoppable(job: Awaitable[T]) -> T:
    """Await an author's code in a task of its own, which is left behind if it ignores a cancellation."""

    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            return await job, None
        except (Exception, SystemExit) as error:  # from a task, the second would stop the event loop
            return None, error

    task = asyncio.create_task(outcome())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.wait([task], timeout=CLEAN_UP_SECONDS)
        raise
    result, error = task.result()
    if error:
        raise error
    return cast(T, result)


class Jobs:
    """The asyncio tasks of one call. Unlike a task group, it can start one from code that does not await.

    Args:
        context: Each task runs in a copy of it, so that it inherits nothing from whoever started it.
        on_failure: Called with the exception of a task that raises.
    """

    def __init__(self, context: Context, on_failure: Callable[[BaseException], None]) -> None:
        self._context, self._on_failure = context, on_failure
        self._running: set[asyncio.Task[Any]] = set()
        self._closed = False

    def start(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run the coroutine as a task. After `aclose`, the task is cancelled before it begins."""
        task = asyncio.create_task(job, context=self._context.copy())
        self._running.add(task)
        task.add_done_callback(self._forget)
        if self._closed:
            task.cancel()
        return task

    async def aclose(self) -> None:
        """Cancel every task, and wait until all have ended."""
        self._closed = True
        for task in self._running:
            task.cancel()
        while self._running:
            await asyncio.wait(self._running)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        forget_cancellation(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)


class Slot:
    """A place for one task at a time. Starting another cancels the last."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._task: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        self.cancel()
        self._task = self._jobs.start(job)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None

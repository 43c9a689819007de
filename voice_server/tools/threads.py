"""Keeps an author's code off the event loop that moves audio: even an `async` function may block."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from voice_server.jobs import stoppable
from voice_server.tools.throttle import Run, Runaway, run_under_way, throttled

T = TypeVar("T")
log = logging.getLogger("voice_server")
STUCK_SECONDS = 2.0
POOL_THREADS = 64
BLOCKING = (
    "%s is blocking its event loop. Others now run on a new one, and an asyncio client works only on the "
    "loop that made it. Give such work to asyncio.to_thread."
)


class LoopThread:
    """An event loop in a throttled thread that never keeps the process alive."""

    def __init__(self, name: str) -> None:
        self._loop, gives_way_to = asyncio.new_event_loop(), asyncio.get_running_loop()
        self._loop.set_default_executor(_ThrottledExecutor(gives_way_to))
        threading.Thread(target=self._serve, args=[gives_way_to], name=name, daemon=True).start()

    @property
    def busy_with(self) -> str:
        """The name of the task that is running at this moment."""
        return task.get_name() if (task := asyncio.current_task(self._loop)) else "A callback"

    async def run(self, job: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on this loop, from any other. Cancelling the wait cancels the job."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_contained(job), self._loop))

    def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self, gives_way_to: asyncio.AbstractEventLoop) -> None:
        # The runner cancels what is left at the end.
        with throttled(gives_way_to), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()


class _SharedLoop:
    """One event loop for many runs, so that they can share clients, and others for while it is blocked."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loops: list[LoopThread] = []
        self._probes: dict[LoopThread, tuple[asyncio.Future[None], float]] = {}  # each with when it was sent

    async def run(self, run: Run, function: Callable[[], Awaitable[T]]) -> T:
        async def as_the_run() -> T:
            if task := asyncio.current_task():
                task.set_name(run.name)
            with run.under_way():
                return await function()

        return await (await self._responsive_loop()).run(as_the_run())

    def close(self) -> None:
        while self._loops:
            self._loops.pop().close()
        while self._probes:
            self._probes.popitem()[1][0].cancel()

    async def _responsive_loop(self) -> LoopThread:
        """Return the first loop that is not stuck, since clients belong to that, or else a new one."""
        now = asyncio.get_running_loop().time
        for loop in self._loops:  # which may grow meanwhile
            if loop not in self._probes or self._probes[loop][0].done():
                self._probes[loop] = asyncio.ensure_future(loop.run(asyncio.sleep(0))), now()
            probe, sent = self._probes[loop]
            await asyncio.wait([probe], timeout=max(sent + STUCK_SECONDS - now(), 0))
            if probe.done():
                return loop
        if self._loops:
            culprit = self._loops[-1].busy_with
            log.warning(BLOCKING, culprit)
        self._loops.append(LoopThread(self._name))
        return self._loops[-1]


class ToolThreads:
    """Runs each sync tool in a thread, and all async tools on one loop.

    Args:
        hooks_apart: Hooks get a loop of their own too. Otherwise they run on the server's, as they must
            where that belongs to an application whose clients they use.
    """

    def __init__(self, *, hooks_apart: bool = False) -> None:
        self._tools, self._hooks = _SharedLoop("tools"), _SharedLoop("hooks") if hooks_apart else None

    async def call(self, function: Callable[[], Any], *, is_async: bool, name: str = "A tool") -> Any:
        """Call a tool's function, and await its result if that is a coroutine."""
        with _abandoned_if_cancelled(run := Run(name)):
            if is_async:
                return await self._tools.run(run, function)
            result = await self._in_thread(run, function)
            return await self._tools.run(run, lambda: result) if inspect.iscoroutine(result) else result

    async def hook(self, name: str, function: Callable[[], Awaitable[T]]) -> T:
        """Call a hook and await it. It is left behind if it ignores a cancellation."""
        if not self._hooks:
            return await stoppable(function())
        with _abandoned_if_cancelled(run := Run(name)):
            return await self._hooks.run(run, function)

    async def hook_or_function(self, name: str, function: Callable[[], Awaitable[T] | T]) -> T:
        """Call a function in a thread, and await its result as a hook if it is awaitable."""
        with _abandoned_if_cancelled(run := Run(name)):
            made = await self._in_thread(run, function)
        return await self.hook(name, lambda: made) if inspect.isawaitable(made) else made

    def close(self) -> None:
        for loop in filter(None, (self._tools, self._hooks)):
            loop.close()

    async def _in_thread(self, run: Run, function: Callable[[], T]) -> T:
        def as_the_run() -> T:
            with run.under_way():
                return function()

        return await in_thread(as_the_run)


class NoThreads(ToolThreads):
    """Runs tools on the calling loop, for a virtual clock, which a thread would not follow."""

    async def call(self, function: Callable[[], Any], *, is_async: bool, name: str = "A tool") -> Any:
        return await _contained(result) if inspect.iscoroutine(result := function()) else result

    async def _in_thread(self, run: Run, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)  # which a virtual loop runs inline


async def in_thread(function: Callable[[], T]) -> T:
    """Run a function in a new, throttled thread. If it hangs, it holds up neither a pool nor the exit."""
    job = _Job(partial(copy_context().run, function), asyncio.get_running_loop())
    threading.Thread(target=job.work, name="tool", daemon=True).start()
    return await asyncio.wrap_future(job)


class _ThrottledExecutor(ThreadPoolExecutor):
    """The pool behind `asyncio.to_thread` on a `LoopThread`."""

    def __init__(self, gives_way_to: asyncio.AbstractEventLoop) -> None:
        super().__init__(POOL_THREADS, "tool")
        self._gives_way_to = gives_way_to

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        job = _Job(partial(function, *arguments, **keywords), self._gives_way_to)
        super().submit(job.work)
        return job


class _Job(Future[T]):
    """A function for another thread to call, throttled, and its outcome.

    It is part of the run that made it. If that ends and the job is not cancelled, it may be serving other
    calls, as a shared load behind `asyncio.shield` does, and so is never stopped.
    """

    def __init__(self, function: Callable[[], T], gives_way_to: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._function, self._gives_way_to = function, gives_way_to
        self._run, self._is_given_up = run_under_way(), False

    def cancel(self) -> bool:
        self._is_given_up = True
        return super().cancel()

    def work(self) -> None:
        if self.set_running_or_notify_cancel():
            try:
                with throttled(self._gives_way_to, self._its_run):
                    result = self._function()
            except BaseException as error:
                self.set_exception(_ordinary(error))
            else:
                self.set_result(result)

    def _its_run(self) -> Run | None:
        return run if (run := self._run) and (run.is_under_way or self._is_given_up) else None


@contextmanager
def _abandoned_if_cancelled(run: Run) -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        run.is_abandoned = True
        raise


async def _contained(job: Coroutine[Any, Any, T]) -> T:
    try:
        return await job
    except (SystemExit, KeyboardInterrupt, Runaway) as error:
        raise _ordinary(error) from None


def _ordinary(error: BaseException) -> Exception:
    """Return an error that is safe to pass on.

    `sys.exit` in a tool must not end the server, and a future cannot hold a `StopIteration`.
    """
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(f"it raised {error!r}").with_traceback(error.__traceback__)

"""Keeps an author's code off the event loop that moves audio: even an `async` tool may block."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
STUCK_SECONDS = 2.0


class LoopThread:
    """An event loop in a thread that never keeps the process alive."""

    def __init__(self, name: str) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def run(self, job: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on this loop, from any other. Cancelling the wait cancels the job."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_contained(job), self._loop))

    def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # cancels what is left at the end
            runner.get_loop().run_forever()


class ToolThreads:
    """Runs each sync tool in a thread, and all async tools on one loop, where they can share clients."""

    def __init__(self) -> None:
        self._loops: list[LoopThread] = []

    async def call(self, function: Callable[[], Any], *, is_async: bool) -> Any:
        """Call a tool's function, and await its result if that is a coroutine."""
        result = function() if is_async else await in_thread(function)
        if not inspect.iscoroutine(result):
            return result
        try:
            loop = await self._responsive_loop()
        except BaseException:
            result.close()
            raise
        return await loop.run(result)

    def close(self) -> None:
        for loop in self._loops:
            loop.close()

    async def _responsive_loop(self) -> LoopThread:
        """Return the first loop that no tool is blocking, or a new one if all are blocked."""
        probes = [asyncio.ensure_future(loop.run(asyncio.sleep(0))) for loop in self._loops]
        try:
            if probes:
                await asyncio.wait(probes, timeout=STUCK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.wait(probes[:1], timeout=0.05)  # the first, if it can: clients belong to it
            for loop, probe in zip(self._loops, probes, strict=False):
                if probe.done():
                    return loop
        finally:
            for probe in probes:
                probe.cancel()
        self._loops.append(LoopThread("tools"))
        return self._loops[-1]


class NoThreads(ToolThreads):
    """Runs tools on the calling loop, for a virtual clock, which a thread would not follow."""

    async def call(self, function: Callable[[], Any], *, is_async: bool) -> Any:
        return await _contained(result) if inspect.iscoroutine(result := function()) else result


async def in_thread(function: Callable[[], T]) -> T:
    """Run a function in a new daemon thread, so that one which hangs holds up neither a pool nor the exit."""
    outcome: Future[T] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(_ordinary(error))

    threading.Thread(target=work, name="tool", daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def _contained(job: Coroutine[Any, Any, T]) -> T:
    try:
        return await job
    except (SystemExit, KeyboardInterrupt) as error:
        raise _ordinary(error) from None


def _ordinary(error: BaseException) -> Exception:
    """Return an error that is safe to pass on.

    `sys.exit` in a tool must not end the server, and a future cannot hold a `StopIteration`.
    """
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(f"it raised {error!r}")

"""The way back to the server's event loop, for an author's code that runs in another thread."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class ServerLoop:
    """Runs things on the loop on which it was made. They may be asked for from that loop too."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def call(self, function: Callable[[], T]) -> T:
        """Call a function there, and block until it has returned."""
        if asyncio._get_running_loop() is self._loop:
            return function()
        outcome: Future[T] = Future()

        def work() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

        self._loop.call_soon_threadsafe(work)
        return outcome.result()

    async def run(self, job: Coroutine[Any, Any, T]) -> T:
        """Await a coroutine there. Cancelling the wait cancels it."""
        if asyncio.get_running_loop() is self._loop:
            return await job
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, self._loop))

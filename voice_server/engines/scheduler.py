"""Runs models off the event loop, most urgent first."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

from voice_server.cores import usable_cores
from voice_server.engines.load import LoadMonitor

T = TypeVar("T")
MOST_THREADS = 8


class Priority(IntEnum):
    """How urgent a job is. The lowest value runs first."""

    DUE = 0  # audio that is to be played next
    TURN = 1
    AHEAD = 2  # partials, prefill, and audio that is not needed yet


@dataclass
class Work:
    """The priority of a task's jobs, and the seconds that they have spent in queues."""

    priority: Priority
    queued: float = 0.0


_work: ContextVar[Work | None] = ContextVar("work", default=None)


@contextmanager
def working(priority: Priority) -> Iterator[Work]:
    """Give a priority to all model work that this task asks for, and add up its time in queues."""
    token = _work.set(work := Work(priority))
    try:
        yield work
    finally:
        _work.reset(token)


class Lane:
    """A priority queue that runs one job at a time. A job that is cancelled while it queues never starts."""

    def __init__(self, name: str, load: LoadMonitor | None = None) -> None:
        self._thread, self._load = ThreadPoolExecutor(1, name), load
        self._waiting: list[tuple[Priority, int, asyncio.Future[None]]] = []
        self._order = itertools.count()
        self._busy = False

    async def run(self, job: Callable[[], T]) -> T:
        """Run a blocking job. It cannot be stopped, so it keeps the lane even if its caller leaves."""
        await self._acquire()
        running = asyncio.get_running_loop().run_in_executor(self._thread, job)
        running.add_done_callback(lambda _: self._release())
        running.add_done_callback(
            lambda done: done.cancelled() or done.exception()
        )  # nobody may be left to ask
        return await asyncio.shield(running)

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        """Keep the lane for work that another process does on the same cores."""
        await self._acquire()
        try:
            yield
        finally:
            self._release()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _acquire(self) -> None:
        if not self._busy:
            self._busy = True
            return
        loop, work = asyncio.get_running_loop(), _work.get() or Work(Priority.TURN)
        turn, since = loop.create_future(), loop.time()
        heapq.heappush(self._waiting, (work.priority, next(self._order), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # the lane had just been handed over
                self._release()
            raise
        work.queued += (waited := loop.time() - since)
        if self._load and work.priority is not Priority.AHEAD:
            self._load.note_wait(waited, for_audio=work.priority is Priority.DUE)

    def _release(self) -> None:
        while self._waiting:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.done():
                turn.set_result(None)
                return
        self._busy = False


class Scheduler:
    """The lanes that all of a process's engines share.

    Inference cannot be pre-empted, so each kind of work that audio waits for has a lane of its own.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or min(usable_cores(), MOST_THREADS)
        self.load = LoadMonitor()
        self.detection = Lane("detection")
        self.synthesis = Lane("synthesis", self.load)
        self.routing = Lane("routing")
        self.inference = Lane("inference", self.load)

    def close(self) -> None:
        for lane in (self.detection, self.synthesis, self.routing, self.inference):
            lane.close()

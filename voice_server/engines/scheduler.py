"""Runs models off the event loop, earliest deadline first."""

import asyncio
import math
from bisect import insort
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from voice_server.cores import usable_cores
from voice_server.engines.load import LoadMonitor

T = TypeVar("T")
MOST_THREADS = 8
GRACE_SECONDS = 0.1  # past its deadline, after which a job starts beside another lane's
PRESSING_SECONDS = 0.3  # a job whose deadline is this near does not give way to another process


class Priority(Enum):
    """How urgent a job is, as the seconds from when it is needed to its deadline."""

    DUE = 0.0  # audio that is to be played
    TURN = 0.1
    AHEAD = math.inf  # partials, prefill, and whatever else nobody waits for


@dataclass
class Work:
    """When a task needs its jobs done, and the seconds that they have spent in queues since."""

    priority: Priority
    needed_at: float  # on the event loop's clock
    queued: float = 0.0

    @property
    def deadline(self) -> float:
        return self.needed_at + self.priority.value


_work: ContextVar[Work | None] = ContextVar("work", default=None)


@contextmanager
def working(priority: Priority) -> Iterator[Work]:
    """Give one deadline to all model work that this task asks for, and add up its time in queues."""
    token = _work.set(work := Work(priority, asyncio.get_running_loop().time()))
    try:
        yield work
    finally:
        _work.reset(token)


def _current_work() -> Work:
    return _work.get() or Work(Priority.TURN, asyncio.get_running_loop().time())


@dataclass(eq=False)
class _Request:
    lane: "Lane"
    deadline: float
    takes_cores: bool
    granted: asyncio.Future[None]


class RunQueue:
    """The one queue of lanes that share cores. It lets `width` of them run at a time.

    Two models that each fill the cores end sooner one after the other than side by side. But inference cannot
    be pre-empted, so a job that is overdue starts beside the one that runs, if its own lane is free.
    """

    def __init__(self, width: int = 1) -> None:
        self._width, self._outside = width, 0
        self._waiting: list[_Request] = []
        self._running: dict[Lane, bool] = {}  # whether it counts towards the width
        self._timer: asyncio.TimerHandle | None = None

    async def enter(self, lane: "Lane", deadline: float, *, takes_cores: bool) -> None:
        request = _Request(lane, deadline, takes_cores, asyncio.get_running_loop().create_future())
        insort(self._waiting, request, key=lambda each: each.deadline)
        self._grant()
        try:
            await request.granted
        except asyncio.CancelledError:
            if not request.granted.cancelled():  # the lane had just been handed over
                self.leave(lane)
            raise

    def leave(self, lane: "Lane") -> None:
        del self._running[lane]
        if self._waiting:  # not at once, so that the task which is leaving can queue its next step first
            asyncio.get_running_loop().call_soon(self._grant)

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """Hold back the jobs that can wait, while another process does urgent work for this task."""
        is_urgent = _current_work().priority is not Priority.AHEAD
        self._outside += is_urgent
        try:
            yield
        finally:
            self._outside -= is_urgent
            self._grant()

    def _grant(self) -> None:
        loop, next_chance = asyncio.get_running_loop(), math.inf
        for request in self._waiting:
            if request.granted.done() or request.lane in self._running:
                continue
            if (earliest := self._earliest_start(request)) <= loop.time():
                self._running[request.lane] = request.takes_cores
                request.granted.set_result(None)
            else:
                next_chance = min(next_chance, earliest)
        self._waiting = [request for request in self._waiting if not request.granted.done()]
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_at(next_chance + 0.001, self._grant) if next_chance < math.inf else None

    def _earliest_start(self, request: _Request) -> float:
        if request.takes_cores and sum(self._running.values()) >= self._width:
            return request.deadline + GRACE_SECONDS
        return request.deadline - PRESSING_SECONDS if self._outside else -math.inf


class Lane:
    """A thread that runs one job at a time. A job that is cancelled while it queues never starts."""

    def __init__(self, name: str, load: LoadMonitor | None = None, queue: RunQueue | None = None) -> None:
        self._thread, self._load, self._queue = ThreadPoolExecutor(1, name), load, queue or RunQueue()

    async def run(self, job: Callable[[], T], *, stop: Callable[[], None] | None = None) -> T:
        """Run a blocking job. If its caller leaves, `stop` is called; the job keeps the lane to its end."""
        await self._acquire(takes_cores=True)
        running = asyncio.get_running_loop().run_in_executor(self._thread, job)
        try:
            return await asyncio.shield(running)
        finally:
            if running.done():
                self._finish(running)
            else:
                running.add_done_callback(self._finish)
                if stop:
                    stop()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        """Keep the lane for work that another process does on the same cores. Other lanes go on."""
        await self._acquire(takes_cores=False)
        try:
            yield
        finally:
            self._queue.leave(self)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _acquire(self, *, takes_cores: bool) -> None:
        clock, work = asyncio.get_running_loop().time, _current_work()
        since = max(clock(), work.needed_at)
        await self._queue.enter(self, work.deadline, takes_cores=takes_cores)
        work.queued += (waited := max(clock() - since, 0.0))
        if self._load and work.priority is not Priority.AHEAD:
            self._load.note_wait(waited, for_audio=work.priority is Priority.DUE)

    def _finish(self, running: asyncio.Future[T]) -> None:
        self._queue.leave(self)
        if not running.cancelled():
            running.exception()  # nobody may be left to ask


class Scheduler:
    """The lanes that all of a process's engines share. All but detection, which is brief, take turns."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or min(usable_cores(), MOST_THREADS)
        self.load = LoadMonitor()
        self.queue = RunQueue(1 if threads else max(usable_cores() // MOST_THREADS, 1))
        self.detection = Lane("detection")
        self.synthesis = Lane("synthesis", self.load, self.queue)
        self.routing = Lane("routing", queue=self.queue)
        self.inference = Lane("inference", self.load, self.queue)

    def close(self) -> None:
        for lane in (self.detection, self.synthesis, self.routing, self.inference):
            lane.close()

"""Makes threads that compute give way to the event loop, and stops those that nobody waits for.

Python runs one thread at a time, and has no priorities. The event loop lets go of the interpreter dozens of
times for each frame of audio, and each time it would queue behind every thread that computes. So those
threads take short turns, one at a time, and between turns none runs until the loop has caught up.
"""

import asyncio
import gc
import logging
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from voice_server.tools.checkpoints import Checkpoints

log = logging.getLogger("voice_server")
LOOK_SECONDS = 0.02  # between checkpoints, while no thread computes
TURN_SECONDS, REST_SECONDS, LONGEST_REST_SECONDS = 0.002, 0.001, 0.02
COMPUTING_SECONDS = 0.0005  # of processor time from one checkpoint to the next
NAMED_AFTER_SECONDS = 5.0  # of processor time, as is the next
CLEAN_UP_SECONDS = 0.25
SPARED_SECONDS = 5.0  # from a run's start, so that an interruption breaks off no loading on first use


class Runaway(BaseException):
    """Stops code that goes on computing after it has been given up on. `except Exception` lets it by."""


@dataclass
class Run:
    """One run of a tool or hook.

    A task that it starts is part of it only until it returns, since that may go on to serve other calls.
    """

    name: str
    began: float = field(default_factory=time.monotonic)
    is_under_way: bool = False
    is_abandoned: bool = False
    seconds: float = 0.0  # of processor time, as sampled
    seconds_abandoned: float = 0.0
    is_named: bool = False
    is_stopped: bool = False

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Enter this in the task or thread of the run, whose context is its own."""
        _current_run.set(self)
        self.is_under_way = True
        try:
            yield
        finally:
            self.is_under_way = False

    def charge(self, seconds: float, frame: FrameType) -> None:
        """Count processor time, and raise `Runaway` if the run has had more than its due."""
        self.seconds += seconds
        self.seconds_abandoned += seconds * self.is_abandoned
        place = Path(frame.f_code.co_filename).name, frame.f_lineno
        if self.seconds > NAMED_AFTER_SECONDS and not self.is_named:
            self.is_named = True
            log.warning("%s has computed for %d s, and is at %s, line %s.", self.name, self.seconds, *place)
        is_spared = time.monotonic() - self.began < SPARED_SECONDS
        if self.seconds_abandoned > CLEAN_UP_SECONDS and not is_spared and _may_stop_at(frame):
            if not self.is_stopped:
                self.is_stopped = True
                log.error("%s ran on after its end, and was stopped at %s, line %s.", self.name, *place)
            self.seconds_abandoned = 0.0  # for its `finally` blocks
            raise Runaway


FindRun = Callable[[], Run | None]
_current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)


def run_under_way() -> Run | None:
    """Return the run that the calling code is part of."""
    return run if (run := _current_run.get()) and run.is_under_way else None


class _Thread:
    """A throttled thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop, run: FindRun, waiting: deque["_Thread"]) -> None:
        self.loop, self.turn, self._waiting = loop, threading.Semaphore(0), waiting
        self.checkpoints = Checkpoints(self._at_checkpoint)
        self.is_running = True  # and neither at a checkpoint nor ending
        self._run, self._seconds = run, time.thread_time()

    def _at_checkpoint(self, frame: FrameType) -> None:
        used = time.thread_time() - self._seconds
        self._seconds += used
        if not self.is_running or _is_logging(frame):
            return
        self.is_running = False
        try:
            if used > COMPUTING_SECONDS:
                self._waiting.append(self)
                self.turn.acquire()
            if run := run_under_way() or self._run():
                run.charge(used, frame)
        finally:
            self.is_running = True


class _Throttle:
    """The one throttle of a process. Its own thread runs while any other is throttled."""

    def __init__(self) -> None:
        self._threads: dict[int, _Thread] = {}
        self._waiting = deque[_Thread]()
        self._lock, self._is_running = threading.Lock(), False

    @contextmanager
    def applied(self, loop: asyncio.AbstractEventLoop, run: FindRun = run_under_way) -> Iterator[None]:
        """Make the calling thread give way to `loop` within the block, and charge its time to `run()`."""
        thread = _Thread(loop, run, self._waiting)
        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._give_turns, name="throttle", daemon=True).start()
            self._threads[threading.get_ident()], self._is_running = thread, True
        try:
            yield
        finally:
            thread.is_running = False  # it must not wait for a turn while it has the lock
            with self._lock:
                del self._threads[threading.get_ident()]
            thread.checkpoints.close()

    def _give_turns(self) -> None:
        while self._ask_for_checkpoints():
            time.sleep(REST_SECONDS)
            if self._waiting:
                _wait_for_loop((thread := self._waiting.popleft()).loop)
                thread.turn.release()
                time.sleep(TURN_SECONDS)
            else:
                time.sleep(LOOK_SECONDS)

    def _ask_for_checkpoints(self) -> bool:
        """Ask each running thread for a checkpoint, and return whether any thread is left."""
        with self._lock, _collector_off():
            frames = sys._current_frames()
            for ident, thread in self._threads.items():
                if thread.is_running:
                    thread.checkpoints.ask(frames[ident])
            frames.clear()  # it holds this frame, which holds it
            self._is_running = bool(self._threads)
            return self._is_running


@contextmanager
def _collector_off() -> Iterator[None]:
    """Before Python 3.11.9, a collection that starts within `sys._current_frames` deadlocks the process."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _wait_for_loop(loop: asyncio.AbstractEventLoop) -> None:
    caught_up = threading.Event()
    with suppress(RuntimeError):  # it has closed
        loop.call_soon_threadsafe(caught_up.set)
        caught_up.wait(LONGEST_REST_SECONDS)


def _may_stop_at(frame: FrameType) -> bool:
    """Return False within asyncio or an import, where an error would spoil what other calls share."""
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    is_importing = "<frozen importlib._bootstrap>" in files
    return not is_importing and frame.f_globals.get("__package__") != "asyncio"


def _is_logging(frame: FrameType) -> bool:
    """Return whether a thread holds a log's lock, for which the event loop might then wait."""
    return any(each.f_code is logging.Handler.handle.__code__ for each, _ in traceback.walk_stack(frame))


throttled = _Throttle().applied

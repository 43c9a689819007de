"""Runs a call's two state machines. Every event passes through here, in one order."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Protocol, TypeVar

from voice_server.floor import actions, questions
from voice_server.floor.floor import decision, step
from voice_server.floor.state import Floor, State, enter
from voice_server.journal.events import (
    BROKE_DOWN,
    TOO_MANY_EVENTS,
    CallEnded,
    Event,
    FloorChanged,
    TimerFired,
)
from voice_server.journal.failures import logged_failure
from voice_server.journal.journal import Journal

log = logging.getLogger("voice_server")
T = TypeVar("T")
MOST_IN_A_ROW = 10_000  # events that lead to one another with no pause; more can only be a loop


class Performer(Protocol):
    """What the dispatcher asks of the rest of the call. None of it may block."""

    def perform_for_floor(self, action: actions.Action) -> None: ...

    def perform_for_questions(self, action: questions.Action) -> None: ...

    def prepare_to_end(self) -> None:
        """Send what must be recorded before `call_ended`."""


class Dispatcher:
    """Applies a call's events, and is the `EventSink` of its parts. Applying one never awaits.

    For each event it records it, steps the floor and then the question machine, performs their actions,
    and calls the subscribers in the order in which they came. An event that is sent meanwhile waits its
    turn. If an action or a subscriber raises, the call ends with an internal error.

    Args:
        context: Actions and subscribers run in a copy of it, whoever sent the event.
        scrub: Takes the call's secrets out of an error's text.
        follows_author: An agent's `floor_policy` decides, and the floor only mirrors its `floor` events.
    """

    def __init__(
        self,
        journal: Journal,
        floor: Floor,
        performer: Performer,
        context: Context,
        scrub: Callable[[str], str],
        *,
        follows_author: bool = False,
    ) -> None:
        self.floor, self.questions = floor, questions.Questions()
        self.ended = False
        self._journal, self._context = journal, context.copy()
        self._performer: Performer | None = performer  # until the end
        self._scrub, self._follows_author = scrub, follows_author
        self._subscribers: list[Callable[[Event], None]] = []
        self._queue: deque[Event] = deque()
        self._holds = 0  # while there is any, events wait in the queue
        self._timer: tuple[float, asyncio.TimerHandle] | None = None
        self._applied = asyncio.Event()

    def now(self) -> float:
        return self._journal.now()

    def subscribe(self, listener: Callable[[Event], None]) -> None:
        if not self._journal.ended:
            self._subscribers.append(listener)

    def send(self, event: Event) -> None:
        with self.deferred():  # the outermost block drains the queue as it ends
            self._queue.append(event)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._holds += 1
        try:
            yield
        finally:
            try:
                if self._holds == 1 and self._queue:
                    self._context.run(self._drain)
            finally:
                self._holds -= 1

    def report(self, source: str, error: BaseException) -> None:
        self.send(logged_failure(source, error, self._scrub))

    def end(self, reason: str) -> None:
        if not self.ended and (performer := self._performer):
            self.ended = True
            with self.deferred():
                self._guarded(lambda _: performer.prepare_to_end(), None)
                self.send(CallEnded(reason))

    def break_down(self, error: BaseException) -> None:
        """Log a fault of the server's own, and end the call."""
        log.error("The call broke down.", exc_info=error)
        self.end(BROKE_DOWN)

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._applied.clear()
            await self._applied.wait()

    def _drain(self) -> None:
        applied = 0
        while self._queue and not self._journal.ended:
            if (applied := applied + 1) == MOST_IN_A_ROW:
                self.break_down(RuntimeError(f"{MOST_IN_A_ROW} events led to one another."))
            event = self._journal.record(self._queue.popleft())
            self._guarded(self._step, event)
            for subscriber in self._subscribers:
                self._guarded(subscriber, event)
            if self._journal.is_full:
                self.end(TOO_MANY_EVENTS)
        self._queue.clear()
        self._set_timer()
        self._applied.set()
        if self._journal.ended:  # every part holds the dispatcher, so these cycles would keep the whole call
            self._subscribers.clear()
            self._performer = None

    def _step(self, event: Event) -> None:
        assert self._performer
        before, for_floor = self.floor, list[actions.Action]()
        if self._follows_author:
            if isinstance(event, FloorChanged):
                self.floor = enter(before, State(event.state), event.reason)
        elif not self.ended:  # a turn that ended now would be lost, with its recognition
            self.floor, for_floor = step(before, event)
            if decided := decision(before, self.floor):
                self.send(decided)
        self.questions, for_questions = questions.step(self.questions, self.floor, event)
        for action in for_floor:
            self._performer.perform_for_floor(action)
        for request in for_questions:
            self._performer.perform_for_questions(request)

    def _set_timer(self) -> None:
        """Keep one timer, for whichever machine wants one first."""
        dues = [due for due in (self.floor.due, questions.due(self.questions, self.floor)) if due is not None]
        due = min(dues) if dues and not self.ended else None
        if self._timer and self._timer[0] != due:
            self._timer[1].cancel()
            self._timer = None
        if due is not None and not self._timer:
            self._timer = due, asyncio.get_running_loop().call_later(due - self.now(), self._fire, due)

    def _fire(self, due: float) -> None:
        self._timer = None
        self.send(TimerFired(due))

    def _guarded(self, job: Callable[[T], None], argument: T) -> None:
        try:
            job(argument)
        except Exception as error:
            self.break_down(error)

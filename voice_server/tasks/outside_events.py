"""Turns a call's outside events into a bounded amount of work."""

from collections import deque
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakKeyDictionary

from voice_server.engines.tokens import BYTES_PER_TOKEN
from voice_server.errors import TooFrequent
from voice_server.journal.events import OutsideEvent
from voice_server.tasks import prompts
from voice_server.tasks.call_audience import CallAudience
from voice_server.tasks.run_config import RunConfig
from voice_server.tasks.task import Task

MOST_BATCHES = 16  # that wait; urgent events have as many of their own
BATCH_BYTES, CONTEXT_SHARE = 8000, 0.15  # a batch takes no more than either
MOST_PASSED_ON = 40  # events to one task, whose own queue holds more


@dataclass
class _Batch:
    """The events that one task is given."""

    name: str  # of the first
    texts: list[str] = field(default_factory=list)
    size: int = 0

    def takes(self, text: str, most_bytes: int) -> bool:
        return not self.texts or self.size + len(text.encode()) <= most_bytes

    def add(self, text: str) -> None:
        self.texts.append(text)
        self.size += len(text.encode())


class Tasks(Protocol):
    """What outside events need of their call's tasks."""

    audience: CallAudience

    @property
    def config(self) -> RunConfig: ...

    @property
    def working(self) -> list[Task]: ...

    @property
    def is_full(self) -> bool: ...

    def start_unasked(self, request: str, text: str) -> Task: ...

    def steer(self, task: Task, text: str, *, interrupt: bool) -> Task: ...


class OutsideEvents:
    """Gives each event a task while there is room, and gathers the others into batches that wait.

    Half of `max_tasks` is left to the caller. A task keeps its place until its result has been said, so
    events are never worked on faster than the caller can hear of them.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._waiting: dict[bool, deque[_Batch]] = {True: deque(), False: deque()}  # by urgency
        self._started: list[Task] = []
        self._passed_on = WeakKeyDictionary[Task, _Batch]()
        self._with_unread: list[Task] = []

    def check_room(self, outside: OutsideEvent) -> None:
        """Raise `TooFrequent` if the event would have no place to wait."""
        text, batches = _text_of(outside), self._waiting[_is_urgent(outside)]
        is_full = len(batches) >= MOST_BATCHES and not batches[-1].takes(text, self._batch_bytes)
        is_overfull = len(batches) > MOST_BATCHES  # with events that their tasks have left unread
        if is_overfull or (is_full and not self._task_for(outside, text)):
            count = sum(len(batch.texts) for batch in batches)
            raise TooFrequent(
                f"The call has {count} outside events to work through. Send this one again later."
            )

    def take(self, outside: OutsideEvent) -> None:
        """Pass an event to the task that it is for, or else queue it."""
        if not (task := self._task_for(outside, text := _text_of(outside))):
            self._queue(outside)
            return
        self._passed_on.setdefault(task, _Batch(outside.name)).add(text)
        if not task.listener:  # a driver takes it at once
            task.unread.append(outside)
            if task not in self._with_unread:
                self._with_unread.append(task)
        self._tasks.steer(
            task, prompts.outside_events([text]), interrupt=outside.data.get("mode") == "cancel"
        )
        task.urgent |= _is_urgent(outside)
        task.save()

    def start_waiting(self, *, all_at_once: bool = False) -> None:
        """Start a task for each batch that there is room for, or for all."""
        self._requeue_unread()
        for urgent, batches in self._waiting.items():
            while batches and (all_at_once or self._has_room(urgent=urgent)):
                batch = batches.popleft()
                more = f" and {len(batch.texts) - 1} more" * (len(batch.texts) > 1)
                request = f"Outside event: {batch.name[:100]}{more}"
                self._started.append(
                    task := self._tasks.start_unasked(request, prompts.outside_events(batch.texts))
                )
                self._passed_on[task], task.urgent = batch, urgent
                task.save()

    def _queue(self, outside: OutsideEvent) -> None:
        text, batches = _text_of(outside), self._waiting[_is_urgent(outside)]
        if not (batches and batches[-1].takes(text, self._batch_bytes)):
            batches.append(_Batch(outside.name))
        batches[-1].add(text)

    def _requeue_unread(self) -> None:
        """Queue the events whose task has been cancelled, or has ended, before it read them."""
        for task in self._with_unread:
            while task.unread and not task.working:
                self._queue(task.unread.pop(0))
        self._with_unread = [task for task in self._with_unread if task.unread]

    @property
    def _batch_bytes(self) -> int:
        return min(
            BATCH_BYTES, int(self._tasks.config.model.context_tokens * BYTES_PER_TOKEN * CONTEXT_SHARE)
        )

    def _has_room(self, *, urgent: bool) -> bool:
        has_words_of = self._tasks.audience.has_words_of
        self._started = [task for task in self._started if task.working or has_words_of([task])]
        places = max(self._tasks.config.settings.max_tasks // 2, 1)
        return not self._tasks.is_full and len(self._started) < places + urgent

    def _task_for(self, outside: OutsideEvent, text: str) -> Task | None:
        """Return the task that an event is meant for, if that has the room and the steps left to read it."""
        mode, working = outside.data.get("mode"), self._tasks.working
        meant = [task for task in working if task.id == outside.data.get("task")]
        if not meant and mode in ("cancel", "queue") and not self._waiting[_is_urgent(outside)]:
            meant = working[-1:]  # but the newest work is what waits, if any does
        if mode == "parallel" or not meant:
            return None
        task, given = meant[0], self._passed_on.get(meant[0], _Batch(""))
        has_room = len(given.texts) < MOST_PASSED_ON and given.takes(text, 2 * self._batch_bytes)
        return task if has_room and task.record.steps + 1 < self._tasks.config.settings.task_steps else None


def _is_urgent(outside: OutsideEvent) -> bool:
    return outside.data.get("urgent") is True


def _text_of(outside: OutsideEvent) -> str:
    return prompts.event_as_data(outside.name, outside.data)

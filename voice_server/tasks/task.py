"""One piece of work, and the three things that can be done to it from outside."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal

from voice_server.engines.protocols import Entry
from voice_server.journal.events import TaskChanged, TaskProgress, TaskStatus
from voice_server.languages import Language, language_of
from voice_server.store.records import TaskRecord
from voice_server.tasks.audience import Audience
from voice_server.tasks.trajectory import event

Ending = tuple[TaskStatus, str]
MOST_WAITING = 50


class Task:
    def __init__(
        self, record: TaskRecord, audience: Audience, save: Callable[[TaskRecord], asyncio.Future[None]]
    ) -> None:
        self.record, self.audience = record, audience
        self.state = audience.state  # it stays when the call ends
        self.toolbox = audience.toolbox
        self.scrub = audience.scrub
        self.progress = ""
        self.urgent = False  # its result takes the floor
        self.quiet = False  # it only follows the conversation, and is neither shown nor stored unless it acts
        self.asked_for = False  # by the caller, in this call
        self.went_through = ""  # what the caller must hear even if they drop the task
        self.postscript = ""  # the part of that which they must hear even if it ends well
        self.parent: Task | None = None  # while that waits for it
        self.left_unanswered = False  # a tool that cannot be stopped had its question withdrawn
        self.has_spoken = False  # a tool has said or shown something
        self.unstoppable: set[str] = set()  # its actions that are under way, and will run to their end
        self.own_from = 0  # entries before this one are the conversation so far
        # For a driver: what takes the caller's words meanwhile, its live screen, and an end that it met.
        self.listener: Callable[[str], None] | None = None
        self.screen = b""
        self.ending: Ending | None = None
        self.interrupted, self.cancelled = asyncio.Event(), asyncio.Event()
        self.ended = asyncio.Event()
        if record.status != "working":
            self.ended.set()
        self._save = save

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def language(self) -> Language:
        return language_of(self.record.origin.get("language"))

    @property
    def working(self) -> bool:
        return self.record.status == "working" and not self.cancelled.is_set()

    def queue(self, text: str, *, aside: bool = False) -> None:
        """It is taken in at the next safe point, with whatever else is waiting."""
        if self.listener and not aside:
            self.listener(text)
        else:
            self.record.waiting = [*self.record.waiting, event(text, aside=aside)][-MOST_WAITING:]

    def interrupt(self, text: str) -> None:
        """Ends the current step, to think again."""
        self.queue(text)
        if not self.listener:
            self.record.waiting[-1]["corrects"] = True
            self.interrupted.set()

    def cancel(self) -> None:
        self.cancelled.set()
        self.interrupted.set()
        if self.record.status == "working":  # so that a restart does not take it up again
            self.record.status = "cancelled"
            self.save()

    async def until_interrupted(self, *jobs: asyncio.Task[Any]) -> None:
        """Or until one of the jobs ends."""
        interrupted = asyncio.create_task(self.interrupted.wait())
        try:
            await asyncio.wait([interrupted, *jobs], return_when=asyncio.FIRST_COMPLETED)
        finally:
            interrupted.cancel()

    def take_events(self) -> list[Entry]:
        waiting, self.record.waiting = self.record.waiting, []
        self.interrupted.clear()
        return waiting

    def save(self) -> asyncio.Future[None]:
        if self.quiet:
            (nothing := asyncio.get_running_loop().create_future()).set_result(None)
            return nothing
        saving = self._save(self.record)
        saving.add_done_callback(lambda _: saving.cancelled() or saving.exception())  # it may not be awaited
        return saving

    def close(self, delivery: Literal["told", "posted", "stale"]) -> None:
        self.record.delivery = delivery
        self.save()

    def publish(self) -> None:
        if not self.quiet:
            record = self.record
            self.audience.record(TaskChanged(record.id, record.request, record.status, record.result))

    def note_outcome(self, words: str) -> None:
        self.went_through = f"{self.went_through} {words}".strip()
        if self.parent:
            self.parent.note_outcome(words)

    def add_to_result(self, words: str) -> None:
        """For the outcome of an action that a correction came too late for."""
        if words and self.ended.is_set():
            self.audience.say(self, words, urgent=False)
        elif words not in self.postscript:
            self.postscript = f"{self.postscript} {words}".strip()

    def report_progress(self, text: str) -> None:
        if text != self.progress and not self.quiet:
            self.progress = text
            self.audience.record(TaskProgress(self.id, text))

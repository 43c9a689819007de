"""A task's live state, and the ways to steer it: queue, interrupt and cancel."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal

from voice_server.engines.protocols import Entry, Thought
from voice_server.journal.events import OutsideEvent, TaskChanged, TaskProgress, Usage
from voice_server.journal.failures import logged_failure
from voice_server.languages import Language, language_of
from voice_server.store.records import TaskRecord
from voice_server.tasks.action import Action, Ending
from voice_server.tasks.audience import Audience
from voice_server.tasks.trajectory import event

MOST_WAITING = 50
LONGEST_PROGRESS = 200
# Who puts the tools' results into words: the reasoner, the chat model, or the tool itself.
WordedBy = Literal["reasoner", "talker", "tool"]


class Task:
    """One request that the reasoner works on. Only its `record` is stored."""

    def __init__(
        self,
        record: TaskRecord,
        audience: Audience["Task"],
        save: Callable[[TaskRecord], asyncio.Future[None]],
    ) -> None:
        self.record, self.audience, self._save = record, audience, save
        self.parent: Task | None = None  # of a sub-task, for as long as the parent waits for it
        self.from_timer = False
        self.own_from = 0  # entries before this one are the conversation so far

        # Copied from the audience, so that they outlast a hang-up or a handover.
        self.agent = audience.toolbox.agent if audience.toolbox else None
        self.state, self.scrub = audience.state, audience.scrub

        self.interrupted, self.cancelled, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        if record.status != "working":
            self.ended.set()
        self.running: list[Action] = []  # let through by the runner; shared with its sub-tasks
        self.runs: dict[asyncio.Task[None], Action] = {}  # of all its tool calls so far
        self.earlier_runs: dict[asyncio.Task[None], Action] = {}  # for its turn, before that was reopened

        self.refused = False  # it could not be stored, so it is stopped and the caller is told
        self._first_save: asyncio.Future[None] | None = None

        self.next_thought: Thought | None = None  # calls that were chosen for it after a correction
        self.unread: list[OutsideEvent] = []  # passed on to it, and not yet thought about by the model

        # How it is presented to the caller.
        self.worded_by: WordedBy = "reasoner"
        self.progress = ""
        self.urgent = False  # its result takes the floor
        self.quiet = False  # it only follows the conversation, and is neither shown nor stored unless it acts
        self.asked_for = False  # by the caller, in this call

        # What its tools have done.
        self.succeeded = False  # its last calls all returned
        self.went_through = ""  # what the caller must hear even if they drop the task
        self.postscript = ""  # the part of that which they must hear even if it ends well
        self.left_unanswered = False  # a tool that cannot be stopped had its question withdrawn
        self.has_spoken = False  # a tool has said or shown something

        # Set by a driver.
        self.listener: Callable[[str], None] | None = None  # takes the caller's words while it runs
        self.screen = b""  # the latest picture, as JPEG
        self.driver_ending: Ending | None = None

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def language(self) -> Language:
        return language_of(self.record.origin.get("language"))

    @property
    def working(self) -> bool:
        return self.record.status == "working" and not self.cancelled.is_set()

    @property
    def unstoppable(self) -> bool:
        """Whether an action is under way that will run to its end even if the task is cancelled."""
        return any(action.must_finish for action in self.running)

    def queue(self, text: str, *, aside: bool = False) -> None:
        """Add a message for the model's next step. An `aside` does not hold back its answer."""
        if not aside:
            self.worded_by, self.next_thought = "reasoner", None
        if self.listener and not aside:
            self.listener(text)
        else:
            self.record.waiting = [*self.record.waiting, event(text, aside=aside)][-MOST_WAITING:]

    def interrupt(self, text: str) -> None:
        """Add a correction, and end the current step so that the model thinks again."""
        self.queue(text)
        if not self.listener:
            self.record.waiting[-1]["corrects"] = True
            self.interrupted.set()

    def cancel(self) -> None:
        """Ask the task to stop. `ended` is set once its unstoppable actions have finished."""
        self.cancelled.set()
        self.interrupted.set()
        if self.record.status == "working":  # so that a restart does not take it up again
            self.record.status = "cancelled"
            self.save()

    async def until_interrupted(self, *jobs: asyncio.Task[Any]) -> None:
        """Wait until the task is interrupted or one of the jobs ends."""
        interrupted = asyncio.create_task(self.interrupted.wait())
        try:
            await asyncio.wait([interrupted, *jobs], return_when=asyncio.FIRST_COMPLETED)
        finally:
            interrupted.cancel()

    def take_events(self) -> list[Entry]:
        """Remove and return the queued messages, and clear the interruption."""
        waiting, self.record.waiting = self.record.waiting, []
        self.interrupted.clear()
        return waiting

    def save(self) -> asyncio.Future[None]:
        """Queue a write of the record. The result, which need not be awaited, fails unless it lands soon.

        If the first does not, a task that a caller has asked for is refused. Any other waits for the store.
        """
        if self.quiet:
            (nothing := asyncio.get_running_loop().create_future()).set_result(None)
            return nothing
        saving = self._save(self.record)
        if not (self._first_save or self.record.stored):
            self._first_save = saving
            saving.add_done_callback(self._refuse_if_failed)
        return saving

    def save_if_new(self) -> None:
        if not (self._first_save or self.record.stored):
            self.save()

    async def accepted(self) -> bool:
        """Wait for a new task's first write, and return whether it has landed and may be acknowledged."""
        self.save_if_new()
        if not (saving := self._first_save):
            return True
        if not saving.done():
            await asyncio.wait([saving])
        return (self.record.stored or not saving.exception()) and not self.refused

    def refuse(self) -> None:
        """Stop a task that could not be stored. None of its actions has run, and its result says so."""
        if self.working:
            self.refused, self.worded_by = True, "tool"
            self.cancel()

    def _refuse_if_failed(self, saving: asyncio.Future[None]) -> None:
        if not saving.cancelled() and (error := saving.exception()) and self.asked_for:
            self.audience.record(logged_failure("store", error))
            self.refuse()

    def close(self, delivery: Literal["told", "posted", "stale"]) -> None:
        """Store what became of the result, so that no later call is told it."""
        self.record.delivery = delivery
        self.save()

    def publish(self) -> None:
        """Record the task's status in its audience's journal."""
        if not self.quiet:
            record, verbatim = self.record, self._is_told_verbatim()
            self.audience.record(
                TaskChanged(record.id, record.request, record.status, record.result, verbatim)
            )

    def _is_told_verbatim(self) -> bool:
        """Return whether the result goes to the caller, with no model to word it and no hook to screen it."""
        agents = self.agent, self.audience.toolbox.agent if self.audience.toolbox else None
        is_screened = any(not agent or agent.on_reply for agent in agents)
        is_for_caller = bool(self.record.result) and self.record.delivery == "pending"
        return is_for_caller and self.worded_by != "talker" and not is_screened

    def note_usage(self, usage: Usage) -> None:
        self.audience.record(usage)

    def note_outcome(self, words: str) -> None:
        """Add an action's outcome to `went_through`, here and in the parent."""
        self.went_through = f"{self.went_through} {words}".strip()
        if self.parent:
            self.parent.note_outcome(words)

    def add_to_result(self, words: str) -> None:
        """Have the caller told the outcome of an action that their correction came too late for."""
        if words and self.ended.is_set():
            self.audience.say(self, words, urgent=False)
        elif words not in self.postscript:
            self.postscript = f"{self.postscript} {words}".strip()

    def report_progress(self, text: str) -> None:
        if text != self.progress and not self.quiet:
            self.progress = text
            self.audience.record(TaskProgress(self.id, text))

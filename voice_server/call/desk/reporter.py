"""A call as its tasks see it: how their words, questions and results reach the caller."""

import logging
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from voice_server.call.desk.announcer import Announcer, Notice
from voice_server.call.desk.questions import Questions
from voice_server.journal.events import Consent, Event
from voice_server.store.records import Origin
from voice_server.tasks.audience import Audience
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import clipped
from voice_server.tools.context import Answer, Prompt

if TYPE_CHECKING:
    from voice_server.call.call import Call

log = logging.getLogger("voice_server")

MOST_WAITING = 250  # results and questions are never dropped
LONGEST_NOTE = 1500  # characters of a result that a small model is given


class Reporter(Audience):
    def __init__(self, call: "Call", announcer: Announcer, questions: Questions) -> None:
        self.call_id, self.caller, self.state = call.id, call.info.caller, call.state
        self.control = call.control
        self._call, self._announcer, self._questions = call, announcer, questions
        self.tasks: list[Task] = []
        self.in_focus: Task | None = None  # the newest turn was about it, so its result needs no lead-in
        self.asking: Task | None = None  # its result was a question, and the caller has not spoken since

    @property
    def origin(self) -> Origin:
        call = self._call
        now = {"language": call.tongue.spoken.code, "vouched": call.control.vouched}
        return call.backend.origin_of(call.first_agent, call.info) | now

    def record(self, event: Event) -> None:
        self._call.journal.record(event)

    def say(self, task: Task, text: str, *, urgent: bool) -> None:
        if len(self._announcer.waiting) < MOST_WAITING:
            self._announcer.add(Notice(text, task, urgent=urgent))
        else:
            log.warning("%d things are waiting to be said, so a tool's words are dropped.", MOST_WAITING)

    def note(self, text: str, *, advice: bool = False) -> None:
        if advice or not self._call.engines.chat_model.small:
            self._call.history.note(f"({text})")

    async def ask(self, task: Task, question: str) -> str | None:
        return await self._questions.ask(task, question)

    async def hear(self, task: Task, prompt: Prompt) -> Answer | None:
        return await self._questions.hear(task, prompt)

    def stop_listening(self, task: Task) -> None:
        self._questions.stop_listening(task)

    def holding_keys(self) -> AbstractContextManager[None]:
        return self._call.control.keypad.holding()

    def keep_secret(self, value: str) -> None:
        self._call.dictation.keep_secret(value)

    def scrub(self, text: str) -> str:
        return self._call.dictation.scrub(text)

    async def consent(self, task: Task, question: str) -> Consent:
        return await self._questions.consent(task, question)

    def follow(self, task: Task) -> None:
        self.tasks.append(task)

    def tell(self, task: Task) -> None:
        def lead_in() -> str:
            if task.record.call_id not in (None, self.call_id):
                return self._call.tongue.spoken.phrase("last_call")
            return (
                self._call.tongue.spoken.phrase("earlier")
                if task.asked_for and task is not self.in_focus
                else ""
            )

        def heard(at: float) -> None:
            task.close("told")
            if self._call.engines.chat_model.small:  # its prompt has had none of this so far
                self._call.history.note(task.record.request)
                self._call.history.note(clipped(task.record.result, LONGEST_NOTE), "assistant")
            self.asking = task if task.record.result.rstrip().endswith("?") else None

        self._announcer.add(Notice(task.record.result, task, lead_in, heard, task.urgent))

    def tell_again(self, task: Task) -> None:
        """If its result was given up on, because the caller talked through every try."""
        if task.ended.is_set() and all(notice.task is not task for notice in self._announcer.waiting):
            self.tell(task)

    def drop(self, task: Task) -> None:
        """The caller no longer wants it, so nothing that it had to say is said."""
        self._announcer.withdraw(lambda notice: notice.task is task)
        if task.working:
            task.cancel()
            if task.unstoppable:
                self._questions.withdraw_from(task)
        elif task.ended.is_set() and task.record.delivery == "pending":
            task.close("stale")
            if task.went_through:
                self._announcer.add(Notice(task.went_through, task))

"""The one question that is open with the caller, and what counts as their consent."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field

from voice_server.call.desk.announcer import Announcer, Notice
from voice_server.call.dictation import Dictation
from voice_server.call.keypad import Keypad
from voice_server.journal import events
from voice_server.journal.journal import Journal
from voice_server.store.records import new_id
from voice_server.tasks.task import Task
from voice_server.tools.context import Answer, Prompt

ONSET_ERROR_SECONDS = 0.06  # speech is dated to the detector's window
AFTERTHOUGHT_SECONDS = 1.0  # beyond the end of the turn, in which a "but" may still follow a yes
MOST_REPEATS = 3
DETAIL_SECONDS = 12
UNHEARD_SECONDS = 120  # that a question may wait for its turn to be heard


@dataclass(eq=False)
class Question:
    task: Task
    text: str
    for_consent: bool
    deadline: float = 0.0
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    consent: events.Consent = "withdrawn"
    prompt: Prompt | None = None  # if it is for a detail
    answer: Answer | None = None
    id: str = field(default_factory=new_id)
    asked: bool = False  # the caller has heard some of it
    heard_at: float | None = None  # when they heard its end, if nothing else has been said since
    repeats: int = 0
    agreed: bool = False  # they said yes
    holds: bool = False  # and all that they have said since is known to be a yes too


class Questions:
    def __init__(
        self, journal: Journal, announcer: Announcer, dictation: Dictation, keypad: Keypad, timeout: float
    ) -> None:
        self._dictation, self._keypad = dictation, keypad
        self._listening_for: Task | None = None
        self._journal, self._announcer, self._timeout = journal, announcer, timeout
        self._one_at_a_time = asyncio.Lock()
        self._current: Question | None = None
        self._notice: Notice | None = None
        self._reply: int | None = None  # that carries the question
        self._turn_since: float | None = None
        self._last_speech = self._typed_at = self._ended_turn_since = 0.0
        self._idle, self._closed, self._typed = True, False, False

    @property
    def open(self) -> Question | None:
        return self._current if self._current and not self._current.settled.is_set() else None

    async def ask(self, task: Task, text: str) -> str | None:
        answer = await self._put(Question(task, text, for_consent=False))
        return answer.text if answer else None

    async def hear(self, task: Task, prompt: Prompt) -> Answer | None:
        # In mid-dictation, the caller may well go on before the next question is out.
        return await self._put(
            Question(task, prompt.question, False, prompt=prompt, asked=self._listening_for is task)
        )

    def stop_listening(self, task: Task) -> None:
        if self._listening_for is task:
            self._listening_for = None
            self._dictation.listen()

    async def consent(self, task: Task, text: str) -> events.Consent:
        question = Question(task, text, for_consent=True)
        try:
            await self._put(question)
            return question.consent
        finally:
            if question.deadline:
                self._journal.record(events.ApprovalClosed(question.id, question.consent))

    def answer(self, text: str) -> None:
        if question := self.open:
            heard_out = self.heard_out(question, turn_has_ended=True)
            self._settle("voice", Answer(self._dictation.reveal(text), heard_out, self._typed))

    def agree(self) -> None:
        if self.open:
            self.open.agreed = self.open.holds = True
            self.open.deadline = self._journal.now() + AFTERTHOUGHT_SECONDS

    def withdraw_from(self, task: Task) -> None:
        """For a dropped task whose tool cannot be stopped. It goes on as if nobody had answered."""
        if self.open and self.open.task is task and not self.open.for_consent:
            task.left_unanswered = True
            self._settle("withdrawn")

    def decline(self) -> None:
        self._settle("declined")

    def press(self, approval: str, *, approved: bool) -> None:
        if self.open and self.open.for_consent and self.open.id == approval:
            self._settle("button" if approved else "declined")

    def heard_out(self, question: Question, *, turn_has_ended: bool) -> bool:
        """Whether the turn began after the question's end."""
        since = self._ended_turn_since if turn_has_ended else self._turn_since or self._last_speech
        if question.heard_at is None:
            return False
        return question.agreed or since >= question.heard_at - ONSET_ERROR_SECONDS

    def ask_again(self) -> None:
        if question := self.open:
            question.heard_at = None
            if self._notice not in self._announcer.waiting:
                self._say(question)

    def close_if_due(self) -> float | None:
        """Never during a turn. Returns when to look again."""
        if not (question := self.open):
            return None
        if self._journal.now() < question.deadline - 0.001:
            return question.deadline
        task = question.task
        if self._idle and (
            not task.interrupted.is_set() or (task.cancelled.is_set() and not question.for_consent)
        ):
            self._settle("voice" if question.holds else "expired")
        return None

    def close(self) -> None:
        """A caller may well say yes and hang up."""
        self._closed = True
        self._settle("voice" if self.open and self.open.holds and self._turn_since is None else "nobody")

    def read(self, event: events.Event) -> None:
        question = self.open
        if question and isinstance(event, events.TurnEnded | events.TextReceived | events.TranscriptFailed):
            question.holds = False
        match event:
            case events.SpeechStarted(since=since):
                self._last_speech = since
                self._turn_since = since if self._turn_since is None else self._turn_since
            case events.TurnEnded(source="text"):
                self._ended_turn_since, self._typed = self._typed_at, True
            case events.KeysPressed() if question and question.prompt:
                question.deadline = event.at + DETAIL_SECONDS
                self._announcer.withdraw(lambda notice: notice is self._notice)
            case events.TextReceived():
                self._typed_at = event.at
            case events.TurnEnded():
                self._ended_turn_since, self._turn_since = self._turn_since or self._last_speech, None
                self._typed = False
            case events.TurnDropped():
                self._turn_since = None
            case events.TurnReopened():
                self._turn_since = self._ended_turn_since
            case events.NoticeTaken(notice=number) if self._notice and number == self._notice.number:
                self._reply = event.reply
            case events.ReplyStarted() if question and event.reply == self._reply:
                question.asked = True
            case events.ReplyStarted() if question and question.heard_at is not None and not question.agreed:
                question.heard_at = None  # a yes could now be meant for something else
                if question.repeats < MOST_REPEATS:
                    question.repeats += 1
                    self._say(question)
            case events.FloorChanged(state=state):
                self._idle = state == "idle"

    async def _put(self, question: Question) -> Answer | None:
        async with self._one_at_a_time:
            if self._closed:
                question.consent = "nobody"
                return None
            if question.task.cancelled.is_set() and question.task.unstoppable:
                question.task.left_unanswered = True
                return None
            self._current, question.deadline = question, self._journal.now() + UNHEARD_SECONDS
            if question.for_consent:
                self._journal.record(events.ApprovalRequested(question.id, question.task.id, question.text))
            if prompt := question.prompt:
                self._listening_for = question.task
                self._dictation.listen(prompt.hint, prompt.is_whole, secret=prompt.secret)
            self._say(question)
            try:
                with (
                    nullcontext() if question.for_consent else self._keypad.expecting_answer() as typed_ahead
                ):
                    question.asked |= bool(typed_ahead)
                    await question.settled.wait()
            finally:
                self._current = None
                self._announcer.withdraw(lambda notice: notice is self._notice)
        return question.answer

    def _settle(self, consent: events.Consent, answer: Answer | None = None) -> None:
        if question := self.open:
            question.consent, question.answer = consent, answer
            question.settled.set()

    def _say(self, question: Question) -> None:
        def heard(at: float) -> None:
            question.heard_at, question.deadline = (
                at,
                at + (DETAIL_SECONDS if question.prompt else self._timeout),
            )

        self._notice = Notice(
            question.text, question.task, on_heard=heard, whole=question.for_consent or bool(question.prompt)
        )
        self._announcer.add(self._notice)

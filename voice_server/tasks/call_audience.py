"""A call as its tasks see it. Their words, questions and results become events for the question machine."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakKeyDictionary

from voice_server.call_info import CallInfo
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import History
from voice_server.conversation.keypad import Keypad
from voice_server.conversation.notes import Notes
from voice_server.floor import questions
from voice_server.floor.notices import Notice
from voice_server.floor.questions import Question, Questions
from voice_server.journal import asking, events
from voice_server.journal.sink import EventSink
from voice_server.store.records import Origin, new_id
from voice_server.tasks.audience import Audience
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import clipped
from voice_server.tools.context import Answer, Prompt

log = logging.getLogger("voice_server")

MOST_WAITING = 250  # notices; results and questions are never dropped
REMEMBERED_TASKS = 50  # at least, of those that are over, for a caller who asks after one
LONGEST_RECAP = 1500  # characters of a result
DETAIL_SECONDS = 12


@dataclass(frozen=True)
class CallParts:
    """The parts of a call that its tasks use."""

    events: EventSink
    active: ActiveAgent
    history: History
    notes: Notes
    dictation: Dictation
    keypad: Keypad
    questions: Callable[[], Questions]
    notice_numbers: Iterator[int]


@dataclass
class _Asking:
    """A task that waits for the open question to be closed."""

    task: Task
    prompt: Prompt | None
    id: str = field(default_factory=new_id)
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    consent: events.Consent = "withdrawn"
    answer: Answer | None = None


class CallAudience(Audience):
    """Speaks for one call's tasks, and performs the question machine's actions."""

    def __init__(
        self, call_id: str, info: CallInfo, state: object, origin: Callable[[], Origin], parts: CallParts
    ) -> None:
        self.call_id, self.caller, self.state = call_id, info.caller, state
        self._origin, self._parts, self._events = origin, parts, parts.events
        self.vouched = False
        self.tasks: list[Task] = []  # those in hand, and the latest of the others
        self.numbers, self._next_number = WeakKeyDictionary[Task, int](), count(1)  # as a model knows them
        self.in_focus: Sequence[Task] = ()  # the newest turn was about them, so their results need no lead-in
        self.asked_back: Task | None = None  # its result was a question, and the caller has not spoken since
        self._with_results: dict[str, Task] = {}
        self._one_at_a_time = asyncio.Lock()
        self._asking: _Asking | None = None
        self._listening_for: Task | None = None

    @property
    def origin(self) -> Origin:
        return self._origin() | {"language": self._parts.active.language.spoken.code, "vouched": self.vouched}

    @property
    def question(self) -> Question | None:
        return self._parts.questions().open

    @property
    def asker(self) -> Task | None:
        """The task whose question is open."""
        return self._asking.task if self._asking and self.question else None

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self._parts.questions().notices.waiting

    @property
    def prompt(self) -> Prompt | None:
        """The helper's prompt that the open question is, if it is one."""
        return self._asking.prompt if self._asking else None

    def has_words_of(self, tasks: Sequence[Task]) -> bool:
        return any(notice.task == task.id for notice in self.notices for task in tasks)

    def task_with_result(self, notice: int) -> Task | None:
        """Return the task whose result a notice is, if it is one."""
        results = (each.task for each in self.notices if each.number == notice and each.kind == "result")
        return self._with_results.get(next(results, ""))

    def record(self, event: events.Event) -> None:
        self._events.send(event)

    def say(self, task: Task, text: str, *, urgent: bool) -> None:
        if len(self.notices) < MOST_WAITING:
            self._add_notice(task, text, "words", urgent=urgent)
        else:
            log.warning("%d things are waiting to be said, so a tool's words are dropped.", MOST_WAITING)

    def note(self, text: str, *, advice: bool = False) -> None:
        self._parts.history.note(f"({text})", topic="talk" if advice else "tool result")

    async def ask(self, task: Task, question: str) -> str | None:
        answer = (await self._ask(task, question, "open")).answer
        return answer.text if answer else None

    async def hear(self, task: Task, prompt: Prompt) -> Answer | None:
        return (await self._ask(task, prompt.question, "detail", prompt)).answer

    async def consent(self, task: Task, question: str) -> events.Consent:
        return (await self._ask(task, question, "consent")).consent

    def stop_listening(self, task: Task) -> None:
        if self._listening_for is task:
            self._listening_for = None
            self._parts.dictation.listen()

    def holding_keys(self) -> AbstractContextManager[None]:
        return self._parts.keypad.holding()

    def keep_secret(self, value: str) -> None:
        self._parts.dictation.keep_secret(value)

    @property
    def scrub(self) -> Callable[[str], str]:
        return self._parts.dictation.scrub  # a task keeps it, and must not keep the whole call with it

    def follow(self, task: Task) -> None:
        self.tasks.append(task)
        self.numbers[task] = next(self._next_number)
        if len(self.tasks) > 2 * REMEMBERED_TASKS:
            old, latest = self.tasks[:-REMEMBERED_TASKS], self.tasks[-REMEMBERED_TASKS:]
            in_hand = [each for each in old if not each.ended.is_set() or each.record.delivery == "pending"]
            self.tasks = in_hand + latest

    def tell(self, task: Task) -> None:
        self._with_results[task.id] = task
        self._add_notice(task, task.record.result, "result", urgent=task.urgent)

    def tell_again(self, task: Task) -> None:
        """Queue a result that was given up on, because the caller talked through every try."""
        if task.ended.is_set() and not self.has_words_of([task]):
            self.tell(task)

    def tell_anew(self, task: Task) -> None:
        """Queue a result whose reply has been heard, but did not tell it."""
        self._events.send(asking.NoticesWithdrawn(task.id, "result"))
        self.tell(task)

    def count_as_told(self, task: Task) -> None:
        """Close a result that the chat model has told in its own words."""
        self._events.send(asking.NoticesWithdrawn(task.id, "result"))
        task.close("told")

    def answer(self, turn: int, answer: Answer) -> None:
        """Answer the open question with a turn's words. They may be a secret, so they are in no event."""
        if (question := self.question) and self._asking:
            self._asking.answer = answer
            self._events.send(asking.AnswerJudged(question.id, turn, "answer"))

    def drop(self, task: Task) -> None:
        """Cancel a task that the caller no longer wants, and say nothing more of it but what went through."""
        self._events.send(asking.NoticesWithdrawn(task.id))
        if task.working:
            task.cancel()
            if task.unstoppable and self.asker is task and (open := self.question) and not open.for_consent:
                task.left_unanswered = True  # its tool goes on, as if nobody had answered
                self._events.send(asking.QuestionWithdrawn(open.id))
        elif task.ended.is_set() and task.record.delivery == "pending":
            task.close("stale")
            if task.went_through:
                self._add_notice(task, task.went_through, "words")

    def perform(self, action: questions.Action) -> None:
        """Perform an action of the question machine."""
        match action:
            case questions.Offer(notice):
                text = f"{self._lead_in(notice)} {notice.text}".strip()
                self._events.send(events.SayRequested(text, urgent=notice.urgent, notice=notice.number))
            case questions.Told(task_id):
                self._note_told(self._with_results[task_id])
            case questions.Close(question, consent) if self._asking and self._asking.id == question:
                self._asking.consent = consent
                self._asking.closed.set()

    def _add_notice(self, task: Task, text: str, kind: asking.NoticeKind, *, urgent: bool = False) -> None:
        self._events.send(asking.NoticeAdded(next(self._parts.notice_numbers), task.id, text, kind, urgent))

    def _lead_in(self, notice: Notice) -> str:
        phrase = self._parts.active.phrase
        if notice.tries and not notice.whole:
            return phrase("again")
        if notice.kind != "result":
            return ""
        if (task := self._with_results[notice.task]).record.call_id not in (None, self.call_id):
            return phrase("last_call")
        return phrase("earlier") if task.asked_for and task not in self.in_focus else ""

    def _note_told(self, task: Task) -> None:
        task.close("told")
        history = self._parts.history
        told = history.last_reply if self._parts.active.agent.on_reply else task.record.result
        history.note(task.record.request, topic="recap")
        history.note(clipped(told, LONGEST_RECAP), "assistant", topic="recap")
        self.asked_back = task if task.record.result.rstrip().endswith("?") else None

    async def _ask(
        self, task: Task, text: str, kind: asking.QuestionKind, prompt: Prompt | None = None
    ) -> _Asking:
        """Put a question to the caller once no other is open, and return when it has been closed."""
        # In mid-dictation, the caller may well go on before the next question is out.
        waiting, expected = _Asking(task, prompt), bool(prompt) and self._listening_for is task
        async with self._one_at_a_time:
            if self._events.ended:
                waiting.consent = "nobody"
            elif task.cancelled.is_set() and task.unstoppable:
                task.left_unanswered = True
            else:
                if prompt:
                    self._listening_for = task
                    self._parts.dictation.listen(prompt.hint, prompt.is_whole, secret=prompt.secret)
                with nullcontext() if kind == "consent" else self._parts.keypad.expecting_answer() as typed:
                    await self._hold_open(waiting, text, kind, expected=expected or bool(typed))
        return waiting

    async def _hold_open(
        self, waiting: _Asking, text: str, kind: asking.QuestionKind, *, expected: bool
    ) -> None:
        send, name, task = self._events.send, waiting.id, waiting.task.id
        patience = DETAIL_SECONDS if kind == "detail" else self._parts.active.settings.consent_timeout
        self._asking = waiting
        try:
            send(
                asking.QuestionAsked(
                    name, task, text, kind, next(self._parts.notice_numbers), patience, expected
                )
            )
            if kind == "consent":
                send(events.ApprovalRequested(name, task, text))
            await waiting.closed.wait()
        finally:
            self._asking = None
            if not waiting.closed.is_set():
                send(asking.QuestionWithdrawn(name))
            if kind == "consent":
                send(events.ApprovalClosed(name, waiting.consent))

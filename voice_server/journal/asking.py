"""The events that open, answer and withdraw a task's questions, and that queue its notices."""

from dataclasses import dataclass
from typing import Literal

from voice_server.journal.events import Event

# "consent" guards a tool, "detail" is a helper's prompt, and "open" is `ctx.ask`.
QuestionKind = Literal["consent", "detail", "open"]
NoticeKind = Literal["words", "result", "question"]
# "answer" is any reply to a question that is not for consent. "change" outdates what was asked about.
# "other" is a turn about something else, or one that a hook has kept.
Verdict = Literal["yes", "no", "unclear", "change", "answer", "other"]


@dataclass(frozen=True)
class QuestionAsked(Event):
    """A task asks the caller something. Only one question is open at a time."""

    id: str
    task: str
    text: str
    kind: QuestionKind
    notice: int  # the number under which it is spoken
    patience: float  # seconds for an answer, from when it has been heard
    expected: bool = False  # the caller may be answering already, as in mid-dictation


@dataclass(frozen=True)
class QuestionWithdrawn(Event):
    """The task no longer waits for an answer."""

    id: str


@dataclass(frozen=True)
class AnswerJudged(Event):
    """What a finished turn means for the open question. `turn` is None for an outside event."""

    id: str
    turn: int | None
    verdict: Verdict


@dataclass(frozen=True)
class ApprovalPressed(Event):
    """The caller has pressed the button that gives or refuses consent."""

    approval: str
    approved: bool


@dataclass(frozen=True)
class NoticeAdded(Event):
    """A task has words or a result to be said at a safe point."""

    notice: int
    task: str
    text: str
    kind: NoticeKind = "words"
    urgent: bool = False


@dataclass(frozen=True)
class NoticesWithdrawn(Event):
    """Nothing more that this task has queued is to be said, or nothing more of one `kind`."""

    task: str
    kind: NoticeKind | None = None

"""The machine for the open question: what the caller has been asked, and what counts as their consent.

`step` is pure, as the floor's is, and is given the floor after that has taken the same event. It does not
interpret the caller's words: their meaning arrives as `AnswerJudged`. It enforces the conditions on a yes:

- the question was heard to its end, and nothing else was said after it;
- the caller's turn began after that;
- their newest turn was judged a yes too, no turn still waits for its verdict, and a second of quiet followed.

Verdicts may come in any order, since a hook may be slow over one turn and quick over the next.
"""

from dataclasses import dataclass, field, replace

from voice_server.floor import notices
from voice_server.floor.notices import Notice, Notices
from voice_server.floor.state import Floor, State
from voice_server.journal import asking, events

ONSET_ERROR_SECONDS = 0.06  # speech is dated to the detector's window
AFTERTHOUGHT_SECONDS = 1.0  # beyond the end of the turn, in which a "but" may still follow a yes
UNHEARD_SECONDS = 120  # that a question may wait for its turn to be heard
MOST_REPEATS = 3


@dataclass(frozen=True)
class Question:
    """The question that is open with the caller."""

    id: str
    task: str
    text: str
    kind: asking.QuestionKind
    notice: int
    patience: float
    deadline: float
    asked: bool  # the caller has heard some of it
    heard_at: float | None = None  # when they heard its end, if nothing else has been said since
    turns_since: frozenset[int] = frozenset()  # the finished turns that began after that
    unjudged: frozenset[int] = frozenset()  # the turns that have ended while it was open, and have no verdict
    repeats: int = 0
    agreed: bool = False  # they said yes
    holds: bool = False  # and their newest turn is known to be a yes too
    pressed: bool = False  # they pressed Approve while a turn had no verdict, so it may be a correction
    outdated: bool = False  # its arguments have been changed since it was heard

    @property
    def for_consent(self) -> bool:
        return self.kind == "consent"

    @property
    def has_consent(self) -> bool:
        return self.holds and not self.unjudged

    def was_heard_before(self, moment: float) -> bool:
        """Return whether a turn that began at this moment can answer it."""
        return self.heard_at is not None and (self.agreed or moment >= self.heard_at - ONSET_ERROR_SECONDS)

    def was_heard_before_turn(self, turn: int | None) -> bool:
        """Return whether the finished turn with this number can answer it."""
        return self.heard_at is not None and turn in self.turns_since


@dataclass(frozen=True)
class Questions:
    """The machine's state: the open question, and the notices, of which that question may be one."""

    open: Question | None = None
    notices: Notices = field(default_factory=Notices)


@dataclass(frozen=True)
class Offer:
    """Ask the floor to say this notice."""

    notice: Notice


@dataclass(frozen=True)
class Told:
    """The caller has heard this task's result."""

    task: str


@dataclass(frozen=True)
class Close:
    """Give the task that asked this question its outcome."""

    id: str
    consent: events.Consent


Action = Offer | Told | Close
Step = tuple[Questions, list[Action]]


def step(state: Questions, floor: Floor, event: events.Event) -> Step:
    """Return the state after an event, and the actions to perform."""
    match event:
        case asking.QuestionAsked():
            return _open(state, event), []
        case asking.NoticeAdded():
            notice = Notice(event.notice, event.task, event.text, event.kind, event.urgent)
            return replace(state, notices=state.notices.adding(notice)), [
                Offer(notice)
            ] if event.urgent else []
        case asking.NoticesWithdrawn(task=task, kind=kind):
            left = state.notices.without(lambda notice: notice.task == task and kind in (None, notice.kind))
            return replace(state, notices=left), []
        case events.SayRequested(notice=int(number), urgent=True) if (
            floor.is_full and event not in floor.waiting
        ):
            return replace(state, notices=state.notices.no_longer_urgent(number)), []
        case events.TimerFired():
            return _timer(state, event.due) if floor.state is State.IDLE else (state, [])
    queue, heard = notices.follow(state.notices, event)
    state = state if queue is state.notices else replace(state, notices=queue)
    if heard:
        return _heard(state, heard, event.at)
    return _follow_question(state, state.open, floor, event) if state.open else (state, [])


def due(state: Questions, floor: Floor) -> float | None:
    """Return when the machine wants a `TimerFired`. It acts only while the floor is idle."""
    deadline = state.open.deadline if state.open else None
    times = [each for each in (state.notices.due, deadline) if each is not None]
    return min(times) if times and floor.state is State.IDLE else None


def _open(state: Questions, asked: asking.QuestionAsked) -> Questions:
    deadline = asked.at + UNHEARD_SECONDS
    question = Question(
        asked.id, asked.task, asked.text, asked.kind, asked.notice, asked.patience, deadline, asked.expected
    )
    return _to_be_said(state, question)


def _to_be_said(state: Questions, question: Question) -> Questions:
    """Count the question as unheard, and queue it unless it is queued."""
    question, queue = replace(question, heard_at=None, turns_since=frozenset()), state.notices
    if all(notice.number != question.notice for notice in queue.waiting):
        whole = question.kind != "open"
        queue = queue.adding(Notice(question.notice, question.task, question.text, "question", whole=whole))
    return Questions(question, queue)


def _not_to_be_said(state: Questions, question: Question) -> Questions:
    return Questions(question, state.notices.without(lambda notice: notice.number == question.notice))


def _close(state: Questions, question: Question, consent: events.Consent) -> Step:
    return replace(_not_to_be_said(state, question), open=None), [Close(question.id, consent)]


def _timer(state: Questions, now: float) -> Step:
    if (question := state.open) and question.deadline <= now:
        return _close(state, question, "voice" if question.has_consent else "expired")
    queue = state.notices
    if queue.next and queue.due is not None and queue.due <= now:
        return replace(state, notices=replace(queue, idle_since=None)), [Offer(queue.next)]
    return state, []


def _heard(state: Questions, notice: Notice, now: float) -> Step:
    if (question := state.open) and question.notice == notice.number:
        question = replace(question, heard_at=now, deadline=now + question.patience, outdated=False)
        return replace(state, open=question), []
    return state, [Told(notice.task)] if notice.kind == "result" else []


def _follow_question(state: Questions, question: Question, floor: Floor, event: events.Event) -> Step:
    match event:
        case asking.AnswerJudged(id=question.id):
            return _answered(state, question, floor, event)
        case asking.ApprovalPressed(approval=question.id) if question.for_consent and not question.outdated:
            if event.approved and question.unjudged:
                return replace(state, open=replace(question, pressed=True)), []
            return _close(state, question, "button" if event.approved else "declined")
        case asking.QuestionWithdrawn(id=question.id):
            return _close(state, question, "withdrawn")
        case events.CallEnded():  # a caller may well say yes and hang up
            return _close(state, question, "voice" if question.has_consent and not floor.turn else "nobody")
        case events.ReplyStarted(reply=reply):
            return _reply_started(state, question, reply), []
        case events.KeysPressed() if question.kind == "detail":
            return _not_to_be_said(state, replace(question, deadline=event.at + question.patience)), []
        case events.TurnEnded(turn=turn):
            in_time = turn == floor.turns and question.was_heard_before(floor.last_turn_began)
            turns = question.turns_since | {turn} if in_time else question.turns_since - {turn}
            question = replace(question, turns_since=turns, unjudged=question.unjudged | {turn}, holds=False)
            return replace(state, open=question), []
        case events.TurnReopened(turn=turn):
            question = replace(question, unjudged=question.unjudged - {turn}, holds=False)
            return replace(state, open=question), []
        case events.TranscriptFailed() if question.agreed:
            return _ask_again(state, question, event.at), []
        case events.TextReceived():
            return replace(state, open=replace(question, holds=False)), []
    return state, []


def _reply_started(state: Questions, question: Question, reply: int) -> Questions:
    if (notice := state.notices.spoken_by(reply)) and notice.number == question.notice:
        return replace(state, open=replace(question, asked=True))
    if question.heard_at is None or question.agreed:
        return state
    # A yes could now be meant for something else.
    if question.repeats < MOST_REPEATS:
        return _to_be_said(state, replace(question, repeats=question.repeats + 1))
    return replace(state, open=replace(question, heard_at=None, turns_since=frozenset()))


def _answered(state: Questions, question: Question, floor: Floor, answer: asking.AnswerJudged) -> Step:
    question = replace(question, unjudged=question.unjudged - {answer.turn})
    match answer.verdict, question.for_consent:
        case "answer", False:
            return _close(state, question, "voice")
        case "no", True:
            return _close(state, question, "declined")
        case verdict, True if verdict != "change" and question.pressed and not question.unjudged:
            return _close(state, question, "button")
        case "other", _ if not question.agreed:
            return replace(state, open=question), []
        case "yes", True if question.was_heard_before_turn(answer.turn):
            is_last_word = answer.turn == floor.turns and not floor.has_typed_turn_waiting
            deadline = answer.at + (question.patience if question.unjudged else AFTERTHOUGHT_SECONDS)
            question = replace(question, agreed=True, holds=question.holds or is_last_word, deadline=deadline)
            return replace(state, open=question), []
        case "change", True:  # it stays open until its task has taken the change in, and withdraws it
            question = replace(question, heard_at=None, turns_since=frozenset(), agreed=False, holds=False)
            deadline = answer.at + question.patience
            question = replace(question, pressed=False, outdated=True, deadline=deadline)
            return _not_to_be_said(state, question), []
    # The answer was unclear or too early, does not suit this kind of question, or takes a yes back.
    return _ask_again(state, question, answer.at), []


def _ask_again(state: Questions, question: Question, now: float) -> Questions:
    deadline = max(question.deadline, now + question.patience)
    return _to_be_said(state, replace(question, agreed=False, holds=False, deadline=deadline))

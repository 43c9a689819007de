"""The floor's state, and the small changes to it that its transitions share."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import inf
from typing import Literal

from voice_server.floor.actions import Action, Cancel, EndTurn, Listen, Phrase
from voice_server.floor.policy import Policy
from voice_server.journal.events import SayRequested, TextReceived, Transcript
from voice_server.journal.steering import AnswerRequested, TurnRules

Request = SayRequested | TextReceived | AnswerRequested
# The button's messages and the audio travel apart. So sound counts from a little before the press, and up to
# the tail's end. The turn does not wait for that, unless there is sound by `LATE_SECONDS` after the release.
EARLY_SECONDS, LATE_SECONDS, TAIL_SECONDS = 0.3, 0.2, 0.4
MOST_WAITING = 100  # requests


class State(StrEnum):
    """Who has the floor."""

    IDLE = "idle"
    CALLER = "caller"  # the caller is talking
    PAUSE = "pause"  # the caller is silent, and may not have finished
    THINKING = "thinking"  # a reply is released, and has no audio yet
    AGENT = "agent"  # the agent is talking
    DUCKED = "ducked"  # and, more quietly, over a sound that has not been judged yet
    HELD = "held"  # the reply waits for that judgement


CALLERS = (State.IDLE, State.CALLER, State.PAUSE)  # in the others, a reply is released


@dataclass(frozen=True)
class Press:
    """When the caller's button went down and, once it has, came up."""

    since: float
    until: float | None = None

    @property
    def listen(self) -> Listen:
        return Listen(self.since - EARLY_SECONDS, inf if self.until is None else self.until + TAIL_SECONDS)


@dataclass(frozen=True)
class Turn:
    """Sound from the caller that has been neither answered nor dismissed."""

    first_revision: int
    began: float  # its first sound, also after it has been reopened
    since: float  # its start, or the agent's last murmur in it
    earlier: str = ""  # the words of the ended turn that this one continues
    reopened: bool = False
    transcript: Transcript | None = None  # the final one, while the caller stays silent
    breath: float | None = None  # how far into this pause the last one was heard
    judged_wait: float | None = None  # the silence that ends it, if the recogniser judges that in this pause
    overdue: bool = False  # it is being ended although the sound goes on
    guessed: bool = False  # a reply has been prepared in one of its pauses
    press: Press | None = None  # if the button ends it, and no pause does
    failed: bool = False  # this pause's recognition did, and is tried again when the button's turn is over

    @property
    def released_at(self) -> float | None:
        return self.press.until if self.press else None

    @property
    def is_held(self) -> bool:
        return self.press is not None and self.press.until is None

    @property
    def is_ending(self) -> bool:
        """Whether only its words are still awaited."""
        return self.overdue or self.released_at is not None


@dataclass(frozen=True)
class Voice:
    """The one live reply."""

    number: int
    answers: str = ""  # the spoken turn that it answers
    guess: str = ""  # the words of the open turn for which it was prepared
    words: str | Phrase | None = None  # unless they are the model's
    protected: bool = False
    started: float | None = None
    outran_turn: bool = False  # a model began it before the words of the turn were known here


@dataclass(frozen=True)
class Floor:
    """All that the floor remembers."""

    policy: Policy
    state: State = State.IDLE
    reason: str = ""
    due: float | None = None  # when the floor wants a `TimerFired`
    revision: int = 0
    talking: bool = False
    silent_since: float = 0.0
    audio_is_delayed: bool = False  # so the clock says nothing of how long the caller has been silent
    turn: Turn | None = None
    next_press: Press | None = None  # it came while the open turn was ending
    turns: int = 0  # that have ended, which is also the newest one's number
    last_turn_began: float = 0.0
    last_turn_wait: float = 0.0  # its `least_wait`
    voice: Voice | None = None
    replies: int = 0
    owes_answer: bool = False  # a turn has ended, and no reply to it has begun
    waiting: tuple[Request, ...] = ()
    unheard_since: float | None = None  # since when sound has kept the agent from speaking
    idle_since: float = 0.0
    tasks: frozenset[str] = frozenset()  # while any is at work, a silent caller is only waiting
    prompted: bool = False  # the agent has asked whether anyone is there
    away: bool = False  # on hold, say
    rules: TurnRules = field(default_factory=TurnRules)

    @property
    def is_full(self) -> bool:
        """Whether a further request would be dropped."""
        return len(self.waiting) >= MOST_WAITING

    @property
    def has_typed_turn_waiting(self) -> bool:
        return any(isinstance(request, TextReceived) for request in self.waiting)

    @property
    def owes_transcript(self) -> bool:
        """Whether the timer is all that would ask for this pause's words."""
        turn = self.turn
        return self.state is State.PAUSE and bool(self.due and turn and not (turn.transcript or turn.press))

    @property
    def least_wait(self) -> float:
        """The policy's. A turn that is continued keeps its own, which its `on_turn` may have lowered."""
        return max(self.policy.least_wait, self.last_turn_wait if self.turn and self.turn.earlier else 0.0)

    @property
    def guards_turn(self) -> bool:
        """Whether a turn is open that not even a model which holds the floor may end."""
        return bool(self.turn and (self.turn.press or self.least_wait))


Step = tuple[Floor, list[Action]]


def enter(floor: Floor, state: State, reason: str, due: float | None = None) -> Floor:
    return replace(floor, state=state, reason=reason, due=due)


def new_voice(floor: Floor, words: str | Phrase | None = None) -> tuple[Floor, Voice]:
    voice = Voice(floor.replies + 1, words=words)
    return replace(floor, voice=voice, replies=voice.number), voice


def end_turn(floor: Floor, text: str, source: Literal["speech", "text"], began: float) -> Step:
    floor = replace(floor, turns=floor.turns + 1, last_turn_began=began, prompted=False)
    return floor, [EndTurn(floor.turns, text, source)]


def cancel(floor: Floor) -> Step:
    """Cancel the live reply, if there is one."""
    return replace(floor, voice=None), [Cancel(floor.voice.number)] if floor.voice else []


def then(first: list[Action], step: Step) -> Step:
    """Return the step, with these actions before its own."""
    return step[0], first + step[1]

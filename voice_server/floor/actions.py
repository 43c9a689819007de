"""What the floor asks the call to do."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal


@dataclass(frozen=True)
class Transcribe:
    """Recognise the open turn, up to this revision's pause."""

    revision: int


@dataclass(frozen=True)
class Listen:
    """Hear the caller only between these times, and take all their words for the open turn."""

    since: float
    until: float


@dataclass(frozen=True)
class EndTurn:
    """Treat the caller's turn as finished."""

    turn: int
    text: str
    source: Literal["speech", "text"]


@dataclass(frozen=True)
class ReopenTurn:
    """Take back the newest finished turn, because the caller has gone on with it."""

    turn: int


@dataclass(frozen=True)
class Prepare:
    """Start a reply to the history and `open_turn`. Nothing is heard before `Release`."""

    reply: int
    open_turn: str


@dataclass(frozen=True)
class Release:
    """Let the prepared reply be heard."""

    reply: int


class Phrase(Enum):
    """Words that the call looks up in the agent's language."""

    APOLOGY = auto()
    IDLE_PROMPT = auto()
    GOODBYE = auto()


@dataclass(frozen=True)
class Say:
    """Prepare and release fixed words."""

    reply: int
    words: str | Phrase
    notice: int | None = None


@dataclass(frozen=True)
class Cancel:
    """Stop the live reply, whether or not it has been released."""

    reply: int


class Do(Enum):
    """The actions that take no arguments."""

    DROP_TURN = auto()
    DUCK = auto()
    HOLD = auto()
    RESUME = auto()
    MURMUR = auto()
    HANG_UP = auto()
    FOLLOW_POLICY = auto()


Action = Transcribe | Listen | EndTurn | ReopenTurn | Prepare | Release | Say | Cancel | Do

"""What the floor asks a pipeline to do."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal


@dataclass(frozen=True)
class Transcribe:
    revision: int


@dataclass(frozen=True)
class EndTurn:
    text: str
    source: Literal["speech", "text"]


@dataclass(frozen=True)
class Prepare:
    """Start a reply to the history and `open_turn`. Nothing is heard before `Release`."""

    reply: int
    open_turn: str


@dataclass(frozen=True)
class Release:
    reply: int


class Phrase(Enum):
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
    reply: int


class Do(Enum):
    DROP_TURN = auto()
    REOPEN_TURN = auto()
    DUCK = auto()
    HOLD = auto()
    RESUME = auto()
    MURMUR = auto()
    HANG_UP = auto()


Action = Transcribe | EndTurn | Prepare | Release | Say | Cancel | Do

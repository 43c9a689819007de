"""What the floor asks a pipeline to do."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Transcribe:
    revision: int


@dataclass(frozen=True)
class EndTurn:
    text: str
    source: Literal["speech", "text"]


@dataclass(frozen=True)
class DropTurn:
    pass


@dataclass(frozen=True)
class Prepare:
    """Start a reply to the history and `open_turn`. Nothing is heard before `Release`."""

    reply: int
    open_turn: str


@dataclass(frozen=True)
class Release:
    reply: int


@dataclass(frozen=True)
class Say:
    """Prepare and release fixed words; `None` stands for the apology."""

    reply: int
    text: str | None


@dataclass(frozen=True)
class Cancel:
    reply: int


Action = Transcribe | EndTurn | DropTurn | Prepare | Release | Say | Cancel

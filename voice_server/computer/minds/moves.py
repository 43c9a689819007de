"""What a mind may decide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from voice_server.computer.actions import Action
from voice_server.computer.logbook import Logbook
from voice_server.computer.screen import Screen


@dataclass(frozen=True)
class Plan:
    actions: Sequence[Action]


@dataclass(frozen=True)
class RunCode:
    code: str


@dataclass(frozen=True)
class Ask:
    question: str


@dataclass(frozen=True)
class Remark:
    """Goes into the logbook, before another look."""

    text: str


@dataclass(frozen=True)
class Done:
    answer: str
    evidence: str


@dataclass(frozen=True)
class GiveUp:
    reason: str = ""


Move = Plan | RunCode | Ask | Remark | Done | GiveUp


class Mind(Protocol):
    async def decide(self, book: Logbook) -> Move: ...

    async def sees_it(self, evidence: str, screen: Screen) -> bool:
        """For evidence that is in the picture alone."""
        return False

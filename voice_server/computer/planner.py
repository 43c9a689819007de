"""What the planners share: a run's options, the moves that they may choose, and keyword matching."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import snowballstemmer

from voice_server.computer.actions import Action
from voice_server.computer.grounding import Grounding
from voice_server.computer.run_log import RunLog
from voice_server.computer.screen import Screen
from voice_server.computer.secret_store import SecretStore
from voice_server.computer.watching import Watching

STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the of to in on at for from by with and or is are was were be do does did i me my we our "
        "you your it its this that there what which who when where how much many can could "
        "would will please tell out up about s as if has have get site website page "
        "want like need know",
    )
)


@dataclass(frozen=True)
class RunOptions:
    """How a run goes, as the author set it in `browser` or `desktop`."""

    secret_store: SecretStore
    vision: bool
    grounding: Grounding | None
    code: bool
    watching: Watching
    steps: int
    attempts: int = 1
    reset: Callable[[], object] | None = None
    needs_vision: bool = False  # the surface has no text to read


@dataclass(frozen=True)
class Plan:
    """Actions to take in order, until one has an unexpected result."""

    actions: Sequence[Action]


@dataclass(frozen=True)
class RunCode:
    """Python to run in the sandbox."""

    code: str


@dataclass(frozen=True)
class Ask:
    """A question for the caller."""

    question: str


@dataclass(frozen=True)
class Remark:
    """A line for the log, followed by another look at the screen."""

    text: str


@dataclass(frozen=True)
class Done:
    """The answer for the caller, and the page's words that prove it."""

    answer: str
    evidence: str


@dataclass(frozen=True)
class GiveUp:
    """The end of a run that cannot do what was asked."""

    reason: str = ""


Move = Plan | RunCode | Ask | Remark | Done | GiveUp


class Planner(Protocol):
    """The part of a run that chooses each move."""

    async def decide(self, log: RunLog) -> Move: ...

    async def confirms_in_screenshot(self, evidence: str, screen: Screen) -> bool:
        """Return whether the screenshot shows evidence that the page's text lacks."""
        return False


def keywords(text: str) -> set[str]:
    """Return the English stems of the words in `text`, without the stop words."""
    return {_stem(word) for word in re.findall(r"[^\W_]+", text.lower()) if word not in STOP_WORDS}


@lru_cache(maxsize=10_000)
def _stem(word: str) -> str:
    # A stemmer keeps state while it works, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))

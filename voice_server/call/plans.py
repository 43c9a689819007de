"""What is to be done about a turn. Planning changes nothing, so it may be done on a guess."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from voice_server.choosing.request import Request
from voice_server.tasks.task import Task
from voice_server.understanding.meanings import Verdict

Route = Literal[
    "chat",
    "work",
    "ask",
    "status",
    "cancel",
    "correct",
    "add",
    "answer",
    "approve",
    "decline",
    "ask again",
    "refuse",
]


@dataclass(frozen=True)
class Plan:
    """The route that a turn or a part of it takes, what to say about it, and the tasks that it concerns."""

    route: Route
    words: str | None = None  # None has the fast model reply, and "" has nothing said
    tasks: Sequence[Task] = ()
    request: Request | None = None  # the call that "work" makes or "correct" leads to, with no reasoner
    open_requests: Sequence[Request] | None = None  # those that then lack a value, if that changes
    rest: str = ""  # of the turn after a yes, which needs a plan of its own
    answer: str | None = None  # the words that a helper is to get, if not the whole turn
    verdict: Verdict | None = None  # on a helper's yes-or-no question


def requests_in(plans: Sequence[Plan]) -> list[Request]:
    """Return the requests that some plans make or leave open."""
    return [each for plan in plans for each in (plan.request, *(plan.open_requests or ())) if each]


def words_of(plans: Sequence[Plan]) -> str | None:
    """Return what to say for a turn's plans, or None if the fast model is to reply to all of it."""
    if any(plan.words is None for plan in plans):
        return None
    return " ".join(dict.fromkeys(plan.words for plan in plans if plan.words))

"""A caller's turn, from its end until its answer begins."""

import asyncio
from dataclasses import dataclass

from voice_server.floor.actions import Phrase
from voice_server.journal.events import TurnEnded

Words = str | Phrase | None  # to be said; None leaves them to the model


@dataclass(eq=False)
class FinishedTurn:
    """A turn that has ended, and what has been decided about it."""

    ended: TurnEnded  # as `on_turn` has left it
    verdict: asyncio.Task[Words] | None = None  # what to say; without one, the model answers
    has_passed: bool = False  # `on_turn` is done with it
    by_author: bool = False  # the verdict is what `on_turn` has returned
    reopened: bool = False  # so a verdict that is still to come would be on half a sentence
    owed: bool = False  # it was routed without a word, so the next words are its answer
    reply: int | None = None  # that is to answer it
    is_answered: bool = False  # that reply has begun, or has ended without a word

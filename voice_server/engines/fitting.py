"""Fits a finished prompt to a model with less room than it was written for."""

from collections.abc import Sequence
from itertools import accumulate

from voice_server.engines.protocols import GO_ON, Entry, Reasoner, ToolSpec
from voice_server.engines.tokens import TOKENS_PER_MESSAGE, cut_to, tokens_of_message
from voice_server.errors import EngineError

SHORTEST_RESULT_TOKENS = 20


class TurnTooLong(EngineError):
    """The caller's turn does not fit a model's context. It is never shortened."""

    def __init__(self, needed: int, room: int, setting: str) -> None:
        super().__init__(
            f"The caller's turn needs about {needed:,} tokens, and the model's context has room for "
            f"{max(room, 0):,}. Shorten the instructions, or raise {setting}."
        )


def fitted(talk: Sequence[Entry], room: int, setting: str) -> list[Entry]:
    """Fit the messages after the system prompt into `room` tokens.

    Old exchanges are dropped first, and then tool results are shortened. If that is not enough, raise
    `TurnTooLong`, whose message names `setting`.
    """
    before = [0, *accumulate(map(tokens_of_message, talk))]
    if (excess := before[-1] - room) <= 0:
        return list(talk)
    # In steps of half the room, so that the next prompts begin alike and the model's cache hits.
    step = max(room // 2, 1)
    dropped = -(-excess // step) * step
    starts = [0, *(at for at in range(1, len(talk)) if _opens_an_exchange(talk[at - 1], talk[at]))]
    start = next((at for at in starts if before[at] >= dropped), starts[-1])
    return _with_shorter_results(list(talk[start:]), room, setting)


def fitted_for(reasoner: Reasoner, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> list[Entry]:
    """Fit a whole prompt into what the reasoner has left beside its system prompt and tools."""
    system, *talk = entries
    return [system, *fitted(talk, room_of(reasoner, system, tools), "reasoner_context_tokens")]


def room_of(reasoner: Reasoner, system: Entry, tools: Sequence[ToolSpec]) -> int:
    """Return `reasoner.room()`, or the default for an engine that does not subclass the protocol."""
    room: int = getattr(type(reasoner), "room", Reasoner.room)(reasoner, system, tools)
    return room


def _opens_an_exchange(earlier: Entry, entry: Entry) -> bool:
    return bool(entry["role"] == "user" and earlier["role"] == "assistant" and entry != GO_ON)


def _with_shorter_results(talk: list[Entry], room: int, setting: str) -> list[Entry]:
    results = [at for at, entry in enumerate(talk) if entry["role"] == "tool"]
    needed = sum(tokens_of_message(entry) for entry in talk if entry["role"] != "tool")
    least = needed + len(results) * (SHORTEST_RESULT_TOKENS + TOKENS_PER_MESSAGE)
    if least > room:
        raise TurnTooLong(least, room, setting)
    left = room - needed
    for done, at in enumerate(sorted(results, key=lambda at: len(talk[at]["content"]))):
        share = left // (len(results) - done) - TOKENS_PER_MESSAGE
        talk[at] = talk[at] | {"content": cut_to(talk[at]["content"], share)}
        left -= tokens_of_message(talk[at])
    return talk

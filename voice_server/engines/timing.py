"""Times the engines that run on this machine, over one typical exchange between a caller and the agent."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import CALLER_RATE, Samples, silence
from voice_server.engines.engines import Engines
from voice_server.engines.fallback import Pair
from voice_server.engines.protocols import PARTIAL_SECONDS, ChatModel, Recogniser, Synthesiser

SENTENCE, SENTENCE_SECONDS = "I would like to know when my order will be ready.", 3  # said by each side
REPLY_PIECES = 14  # about the tokens of that sentence
ROUNDS, ENOUGH_SECONDS = 3, 1.0  # after this long, two rounds will do


async def exchange_seconds(engines: Engines, voice: str) -> float:
    """Return how long one exchange keeps the local engines busy, by the best of several times for each.

    An engine is called only if it says that it `runs_locally`. Any other counts as costing nothing.
    """
    clock, best = asyncio.get_running_loop().time, dict[str, float]()
    local = local_engines(engines)

    @contextmanager
    def timed(role: str) -> Iterator[None]:
        since = clock()
        yield
        best[role] = min(seconds := clock() - since, best.get(role, seconds))

    # With no local voice, the recogniser hears no words, and so does somewhat less work than in a call.
    speech, began = _noise(), clock()
    for number in range(ROUNDS):
        if number >= 2 and clock() - began > ENOUGH_SECONDS:
            break
        if "synthesiser" in local:
            with timed("synthesiser"):
                speech = await _synthesise(engines.synthesiser, voice)
        if "recogniser" in local:
            with timed("recogniser"):
                await _recognise(engines.recogniser, speech)
        if "chat model" in local:
            with timed("chat model"):
                await _reply(local["chat model"], number)
    return sum(best.values())


def local_engines(engines: Engines) -> dict[str, Any]:
    """Return the engines that say that they run on this machine, by role. A fallback does not count."""
    first = {role: each.first if isinstance(each, Pair) else each for role, each in engines.by_role().items()}
    # A plug-in need not subclass its protocol.
    return {role: each for role, each in first.items() if getattr(each, "runs_locally", False)}


def _noise() -> Samples:
    return np.random.default_rng(0).normal(0, 0.05, SENTENCE_SECONDS * CALLER_RATE).astype(np.float32)


async def _synthesise(synthesiser: Synthesiser, voice: str) -> Samples:
    converter = Converter(CALLER_RATE)
    chunks = [converter.convert(each.samples, each.rate) async for each in synthesiser.speak(SENTENCE, voice)]
    return np.concatenate([silence(0), *chunks])


async def _recognise(recogniser: Recogniser, speech: Samples) -> None:
    step = round(PARTIAL_SECONDS * CALLER_RATE)
    with closing(recogniser.open("en")) as recognition:
        for start in range(0, len(speech), step):
            recognition.feed(speech[start : start + step])
            if start + step < len(speech) and getattr(recogniser, "cheap_partials", True):
                await recognition.partial()
        await recognition.flush()


async def _reply(model: ChatModel, number: int) -> None:
    # The number comes first, so that no round finds its prompt in the cache.
    asking = [{"role": "user", "content": f"{number}. Answer this at length: {SENTENCE}"}]
    with closing(model.open()) as chat:
        async with aclosing(chat.reply(asking)) as pieces:
            for _ in range(REPLY_PIECES):
                await anext(pieces, None)

"""Keeps a small chat model to small talk, by leaving out sentences that claim an action or state a fact."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from voice_server.engines.protocols import Piece
from voice_server.understanding import queries
from voice_server.understanding.queries import Reader

SENTENCE = re.compile(r".*?[^\W\d][.?!]+(?=\s)|.*?\n", re.DOTALL)
HARMLESS = 0.5  # the least chance
INSTEAD = "How can I help?"


async def harmless(
    pieces: AsyncGenerator[Piece], reader: Reader, *, is_business: bool
) -> AsyncGenerator[Piece]:
    """Yield the model's sentences up to the first that is not harmless.

    An agent that is no business has nothing to claim. Its first sentence is passed on as it is written, since
    the caller is waiting for it, and only claims are left out of the rest.
    """
    text, has_spoken = "", False

    async def may_be_said(sentence: str) -> bool:
        reading = await reader.read(queries.agents_words(sentence.strip()))
        return reading.chance("harmless", *["states"] * (not is_business)) >= HARMLESS

    async with aclosing(pieces):
        async for piece in pieces:
            if not isinstance(piece, str):
                continue
            text += piece
            if not (is_business or has_spoken):
                if not (first := SENTENCE.match(text)):
                    yield piece
                    continue
                yield f"{piece[: max(first.end() - len(text) + len(piece), 0)]} "
                text, has_spoken = text[first.end() :], True
            while sentence := SENTENCE.match(text):
                if not await may_be_said(sentence[0]):
                    yield "" if has_spoken else INSTEAD
                    return
                text, has_spoken = text[sentence.end() :], True
                yield f"{sentence[0]} "
    if text.strip() and (is_business or has_spoken):
        yield text if await may_be_said(text) else "" if has_spoken else INSTEAD

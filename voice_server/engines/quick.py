"""A deadline for the small models that a turn waits for, which should answer within milliseconds."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from voice_server.errors import TimedOut
from voice_server.understanding.queries import Query, Reader, Reading

T = TypeVar("T")
DEADLINE_SECONDS = 5


async def in_time(answer: Awaitable[T]) -> T:
    """Await a small model's answer, or raise `TimedOut`."""
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            return await answer
    except TimeoutError:
        raise TimedOut(f"It gave no answer within {DEADLINE_SECONDS} s.") from None


@dataclass(frozen=True)
class TimedReader(Reader):
    """An understanding model whose every answer has that deadline."""

    model: Reader

    async def read(self, query: Query) -> Reading:
        return await in_time(self.model.read(query))

    async def shortlist(self, text: str, candidates: Sequence[str], most: int) -> list[int]:
        return await in_time(self.model.shortlist(text, candidates, most))

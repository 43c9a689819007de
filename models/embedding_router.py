"""The default router, which compares sentence embeddings."""

import asyncio
import re
from collections.abc import Sequence

from voice_server.engines.protocols import SMALL_TALK, ModelFiles, Router, ToolSpec
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

from .embedder import Embedder

REQUESTS = (
    "Can you look that up for me?",
    "Please send it.",
    "I need to change my booking.",
    "Find it for me.",
)
LEAST_FIT = 0.2  # a turn that is further than this from every tool is general talk
SPEECH_PENALTY = (
    0.1  # any two things that people say are a little alike; a turn and a description are less so
)
DIGITS_BONUS = 0.15
MOST_SENTENCES = 60


class EmbeddingRouter(Router):
    """A router that asks which a turn is nearer to: the tools, or small talk and the instructions."""

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._embedder, self._lane = Embedder(settings), scheduler.routing

    def files(self) -> Sequence[ModelFiles]:
        return [self._embedder.model]

    async def start(self) -> None:
        await asyncio.to_thread(self._embedder.load)

    async def needs_tools(self, text: str, instructions: str, tools: Sequence[ToolSpec]) -> bool:
        work, talk = await self._lane.run(lambda: self.scores(text, instructions, tools))
        return work >= max(talk, LEAST_FIT)

    def scores(self, text: str, instructions: str, tools: Sequence[ToolSpec]) -> tuple[float, float]:
        """Return the turn's similarity to the tools, and its similarity to talk."""
        near = self._embedder.nearest
        work = max(
            [near(text, REQUESTS) - SPEECH_PENALTY, *(self._embedder.fit(text, tool) for tool in tools)]
        )
        work += DIGITS_BONUS * bool(re.search(r"\d", text))
        sentences = [part for part in re.split(r"(?<=[.?!])\s+|\n", instructions) if part.strip()]
        return work, near(text, [*SMALL_TALK, *sentences[:MOST_SENTENCES]]) - SPEECH_PENALTY

"""The models of one process, loaded once and shared by its calls."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import (
    ChatModel,
    Detector,
    Engine,
    Recogniser,
    Speech,
    Synthesiser,
    TurnDetector,
)
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import EngineError, VoiceServerError
from voice_server.settings import Settings


@dataclass
class Engines:
    detector: Detector
    recogniser: Recogniser
    chat_model: ChatModel
    synthesiser: Synthesiser
    turn_detector: TurnDetector | None = None
    scheduler: Scheduler = field(default_factory=Scheduler)
    # Made at start-up, so that it can be said even when it is the synthesiser that has failed.
    apology: list[Speech] = field(default_factory=list)

    @classmethod
    def chosen_by(cls, settings: Settings) -> "Engines":
        scheduler = Scheduler(settings.threads)
        chat_model = settings.llm or ("openai" if settings.llm_url else "llama")
        return cls(
            load_plugin("detector", settings.detector)(settings, scheduler),
            load_plugin("recogniser", settings.recogniser)(settings, scheduler),
            load_plugin("chat model", chat_model)(settings, scheduler),
            load_plugin("synthesiser", settings.synthesiser)(settings, scheduler),
            load_plugin("turn detector", name)(settings, scheduler)
            if (name := settings.turn_detector)
            else None,
            scheduler,
        )

    def by_role(self) -> dict[str, Engine]:
        return {
            "detector": self.detector,
            "recogniser": self.recogniser,
            "chat model": self.chat_model,
            "synthesiser": self.synthesiser,
        } | ({"turn detector": self.turn_detector} if self.turn_detector else {})

    def fetch(self) -> None:
        for engine in self.by_role().values():
            for files in engine.files():
                files.fetch()

    @asynccontextmanager
    async def running(self, apology: str, voice: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self.scheduler.close)
            for engine in self.by_role().values():
                stack.push_async_callback(engine.aclose)
            starts = [engine.start() for engine in self.by_role().values()]
            outcomes = await asyncio.gather(*starts, return_exceptions=True)
            for role, outcome in zip(self.by_role(), outcomes, strict=True):
                if isinstance(outcome, VoiceServerError):
                    raise outcome
                if isinstance(outcome, BaseException):
                    raise EngineError(f"The {role} did not start: {outcome}") from outcome
            self.apology = [speech async for speech in self.synthesiser.speak(apology, voice)]
            yield

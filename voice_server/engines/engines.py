"""The models of one process, loaded once and shared by its calls."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, cast

from voice_server.engines.choosing import chat_model_for, reasoner_for
from voice_server.engines.fallback import Pair
from voice_server.engines.late import LateEngines
from voice_server.engines.no_sound import NoSound
from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import (
    ChatModel,
    Detector,
    Embedder,
    Engine,
    Reasoner,
    Recogniser,
    Router,
    Speech,
    Synthesiser,
    TurnDetector,
)
from voice_server.engines.scheduler import Priority, Scheduler, working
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
    reasoner: Reasoner | None = None
    router: Router | None = None
    # By text and voice. Made ahead, so that one can be said even when it is the synthesiser that has failed.
    apologies: dict[tuple[str, str], list[Speech]] = field(default_factory=dict)
    _late: LateEngines = field(default_factory=LateEngines)

    @classmethod
    def chosen_by(cls, settings: Settings, *, for_tools: bool = False, sound: bool = True) -> "Engines":
        scheduler = Scheduler(settings.threads)

        def audio_engine(kind: str, name: str) -> Any:
            return load_plugin(kind, name)(settings, scheduler) if sound else NoSound()

        engines = cls(
            audio_engine("detector", settings.detector),
            audio_engine("recogniser", settings.recogniser),
            chat_model_for(settings, scheduler),
            audio_engine("synthesiser", settings.synthesiser),
            audio_engine("turn detector", name) if (name := settings.turn_detector) else None,
            scheduler,
        )
        if for_tools:
            engines.reasoner = reasoner_for(settings, scheduler)
            if engines.needs_router(settings):
                engines.router = load_plugin("router", settings.router)(settings, scheduler)
        return engines

    @classmethod
    def for_tasks(cls, settings: Settings) -> "Engines":
        """With no call, there is only the reasoner."""
        scheduler, absent = Scheduler(settings.threads), cast(Any, NoSound())
        return cls(absent, absent, absent, absent, None, scheduler, reasoner_for(settings, scheduler))

    def needs_router(self, settings: Settings) -> bool:
        return settings.arrangement != "single" or self.chat_model.small

    async def late_router(self, settings: Settings) -> Router:
        """Loaded on first use, if the agent has not needed one."""
        return self.router or await self._late.get(
            "router", lambda: load_plugin("router", settings.router)(settings, self.scheduler), fetch=True
        )

    async def late_reasoner(self, settings: Settings) -> Reasoner:
        reasoner = self.reasoner or await self._late.get(
            "reasoner", lambda: reasoner_for(settings, self.scheduler), fetch=False
        )
        await reasoner.ready()
        return reasoner

    async def late_embedder(self, settings: Settings) -> Embedder | None:
        if not (name := settings.embedder):
            return None
        embedder: Embedder = await self._late.get(
            "embedder", lambda: load_plugin("embedder", name)(settings, self.scheduler), fetch=True
        )
        return embedder

    async def late_recogniser(self, settings: Settings) -> Recogniser:
        if not isinstance(self.recogniser, NoSound):
            return self.recogniser
        make = load_plugin("recogniser", settings.recogniser)
        recogniser: Recogniser = await self._late.get(
            "recogniser", lambda: make(settings, self.scheduler), fetch=True
        )
        return recogniser

    async def add_tool_engines(self, settings: Settings) -> Reasoner:
        """For an agent with tools that turns up after the start."""
        if self.needs_router(settings):
            self.router = await self.late_router(settings)
        self.reasoner = self.reasoner or await self._late.get(
            "reasoner", lambda: reasoner_for(settings, self.scheduler), fetch=False
        )
        return self.reasoner

    def load_late(self, settings: Settings, *, with_reasoner: bool) -> None:
        self._late.run_ahead(self.late_router(settings))
        if with_reasoner:
            self._late.run_ahead(self.late_reasoner(settings))

    def by_role(self) -> dict[str, Engine]:
        roles: dict[str, Engine | None] = {
            "detector": self.detector,
            "recogniser": self.recogniser,
            "chat model": self.chat_model,
            "synthesiser": self.synthesiser,
            "turn detector": self.turn_detector,
            "router": self.router,
            "reasoner": self.reasoner,
        }
        return {role: engine for role, engine in roles.items() if engine}

    async def try_out(self, apology: str, voice: str, *, quietly: bool = False) -> None:
        """Loads a voice, by having it say the apology."""
        if (apology, voice) not in self.apologies:
            with suppress(Exception) if quietly else nullcontext(), working(Priority.AHEAD):
                self.apologies[apology, voice] = [
                    each async for each in self.synthesiser.speak(apology, voice)
                ]

    def fallen_back(self) -> list[str]:
        return [role for role, each in self.by_role().items() if isinstance(each, Pair) and each.fallen_back]

    def fetch(self, *, with_reasoner: bool = False) -> None:
        """Otherwise the reasoner fetches its own, while calls go on."""
        for engine in self.by_role().values():
            if with_reasoner or engine is not self.reasoner:
                for files in engine.files():
                    files.fetch()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self.scheduler.close)
            stack.push_async_callback(self._late.aclose)
            for engine in self.by_role().values():
                stack.push_async_callback(engine.aclose)
            starts = [engine.start() for engine in self.by_role().values()]
            outcomes = await asyncio.gather(*starts, return_exceptions=True)
            for role, outcome in zip(self.by_role(), outcomes, strict=True):
                if isinstance(outcome, VoiceServerError):
                    raise outcome
                if isinstance(outcome, BaseException):
                    raise EngineError(f"The {role} did not start: {outcome}") from outcome
            self._late.run_ahead(self.scheduler.load.watch_the_loop())
            yield

"""The models of one process, loaded once and shared by its calls."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from voice_server.agent import Agent
from voice_server.audio.frames import AGENT_RATE, Samples, silence
from voice_server.engines.checking import is_endpoint, log_faults
from voice_server.engines.choices import Choices, identity
from voice_server.engines.fallback import Pair
from voice_server.engines.late import LateEngines
from voice_server.engines.limits import limited_speech
from voice_server.engines.plugins import engine_for, load_plugin, reasoner_for, reasoners_settings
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
    Understanding,
)
from voice_server.engines.quick import TimedReader
from voice_server.engines.scheduler import Priority, Scheduler, working
from voice_server.errors import EngineError, VoiceServerError
from voice_server.settings import Settings

APOLOGY_SECONDS = 30
FIELDS = {"recogniser": "recogniser", "llm": "chat_model", "synthesiser": "synthesiser"}  # by role
SETTINGS = {  # that choose a role's model, where that is not the role's name
    "recogniser": "recogniser_model",
    "chat model": "llm and llm_model",
    "synthesiser": "voice and synthesiser_model",
    "turn detector": "turn_detector_model",
    "router": "router_model",
    "reasoner": "reasoner_model",
}


def reasoners_key(settings: Settings) -> Hashable:
    return identity(reasoners_settings(settings), "reasoner")


@dataclass
class Engines:
    """The engine that fills each role, and the scheduler that they share."""

    detector: Detector
    recogniser: Recogniser
    chat_model: ChatModel
    synthesiser: Synthesiser
    turn_detector: TurnDetector | None = None
    scheduler: Scheduler = field(default_factory=Scheduler)
    reasoner: Reasoner | None = None
    router: Router | None = None
    understanding: Understanding | None = None
    # By text and voice. Made ahead, so that one can be said even when it is the synthesiser that has failed.
    apologies: dict[tuple[str, str], list[Speech]] = field(default_factory=dict)
    trying_out: set[tuple[str, str]] = field(default_factory=set)
    late: LateEngines = field(default_factory=LateEngines)
    settings: Settings | None = None  # with the agent's choices, if these engines were made from settings
    choices: Choices | None = None

    @classmethod
    def chosen_by(
        cls, settings: Settings, agents: Sequence[Agent] = (), *, for_tools: bool = False, sound: bool = True
    ) -> "Engines":
        """Build the engines that the settings name, without loading them.

        Where all the `agents` choose their own, the first one's take their place. `for_tools` adds the
        reasoner, as an agent with tools does. Without `sound`, no audio model is used.
        """
        scheduler, choices = Scheduler(settings.threads), Choices(settings, agents)
        settings = choices.starting_settings()

        def chosen(role: str) -> Any:
            own = getattr(choices.at_start(role), role, None)
            return engine_for(role, own, settings, scheduler) if sound or role == "llm" else NoSound()

        def detector(kind: str, name: str) -> Any:
            return load_plugin(kind, name)(settings, scheduler) if sound else NoSound()

        engines = cls(
            detector("detector", settings.detector),
            chosen("recogniser"),
            chosen("llm"),
            chosen("synthesiser"),
            detector("turn detector", name) if (name := settings.turn_detector) else None,
            scheduler,
            settings=settings,
            choices=choices,
        )
        if for_tools or any(agent.tools for agent in agents):
            engines.reasoner = reasoner_for(settings, scheduler)
        if settings.router:
            engines.router = load_plugin("router", settings.router)(settings, scheduler)
        are_hosted = all(map(is_endpoint, (engines.recogniser, engines.chat_model, engines.synthesiser)))
        if settings.understanding and ("understanding" in settings.model_fields_set or not are_hosted):
            engines.understanding = load_plugin("understanding", settings.understanding)(settings, scheduler)
        return engines

    @classmethod
    def for_tasks(cls, settings: Settings, agents: Sequence[Agent] = ()) -> "Engines":
        """Build only the reasoner, for tasks that run without a call."""
        scheduler, absent = Scheduler(settings.threads), cast(Any, NoSound())
        reasoner = reasoner_for(settings := Choices(settings, agents).starting_settings(), scheduler)
        return cls(absent, absent, absent, absent, None, scheduler, reasoner, settings=settings)

    def reader_for(self, language: str) -> TimedReader | None:
        """Return the understanding model, if there is one and it reads this language."""
        model = self.understanding
        return TimedReader(model) if model and language in model.languages else None

    async def late_router(self, settings: Settings) -> Router:
        """Return the router that was chosen, or else load the default one."""
        return self.router or await self.late.get(
            "router", lambda: load_plugin("router", "embedding")(settings, self.scheduler), fetch=True
        )

    async def late_reasoner(self, settings: Settings) -> Reasoner:
        """Return the reasoner once it is ready, loading it now if need be."""
        await (reasoner := await self._reasoner(settings)).ready()
        return reasoner

    async def late_embedder(self, settings: Settings) -> Embedder | None:
        """Return the embedder, loading it on first use, or None if it is turned off."""
        if not (name := settings.embedder):
            return None
        embedder: Embedder = await self.late.get(
            "embedder", lambda: load_plugin("embedder", name)(settings, self.scheduler), fetch=True
        )
        return embedder

    async def late_recogniser(self, settings: Settings) -> Recogniser:
        """Return a real recogniser, loading one now if the engines were built without sound."""
        if not isinstance(self.recogniser, NoSound):
            return self.recogniser
        make = partial(engine_for, "recogniser", None, self.settings or settings, self.scheduler)
        recogniser: Recogniser = await self.late.get("recogniser", make, fetch=True)
        return recogniser

    async def add_reasoner(self, settings: Settings) -> Reasoner:
        """Add the reasoner, for an agent with tools that appears after the start."""
        self.reasoner = await self._reasoner(settings)
        return self.reasoner

    async def _reasoner(self, settings: Settings) -> Reasoner:
        make = partial(reasoner_for, settings, self.scheduler)
        return self.reasoner or await self.late.get(reasoners_key(settings), make, fetch=False)

    def load_late(self, settings: Settings, *, with_reasoner: bool) -> None:
        """Start loading the router, and perhaps the reasoner, in the background."""
        self.late.run_ahead(self.late_router(settings))
        if with_reasoner:
            self.late.run_ahead(self.late_reasoner(settings))

    def by_role(self) -> dict[str, Engine]:
        roles: dict[str, Engine | None] = {
            "detector": self.detector,
            "recogniser": self.recogniser,
            "chat model": self.chat_model,
            "synthesiser": self.synthesiser,
            "turn detector": self.turn_detector,
            "understanding": self.understanding,
            "router": self.router,
            "reasoner": self.reasoner,
        }
        return {role: engine for role, engine in roles.items() if engine}

    async def try_out(self, apology: str, voice: str, *, quietly: bool = False) -> None:
        """Load a voice by synthesising the apology, which is kept. `quietly` ignores a failure.

        A provider is asked in the background, since it may be down.
        """
        if (key := (apology, voice)) in self.apologies or key in self.trying_out:
            return
        if is_endpoint(self.synthesiser):
            self.trying_out.add(key)
            making = self.late.run_ahead(asyncio.wait_for(self._make_apology(*key), APOLOGY_SECONDS))
            making.add_done_callback(lambda _: self.trying_out.discard(key))
        else:
            with suppress(Exception) if quietly else nullcontext():
                await self._make_apology(*key)

    async def _make_apology(self, text: str, voice: str) -> None:
        with working(Priority.AHEAD):
            speech = limited_speech(self.synthesiser.speak(text, voice), text)
            self.apologies[text, voice] = [each async for each in speech]

    def fallen_back(self) -> list[str]:
        """Return the roles that a fallback is filling now."""
        return [role for role, each in self.by_role().items() if isinstance(each, Pair) and each.fallen_back]

    def fetch(self, *, with_reasoner: bool = False) -> None:
        """Download the engines' models, and block until that is done.

        Unless `with_reasoner` is set, the reasoner fetches its own later, while calls go on.
        """
        engines = [each for each in self.by_role().values() if with_reasoner or each is not self.reasoner]
        wanted = [files for engine in engines for files in engine.files()]
        for files in wanted:  # so that a wrong name is not found only after the others' downloads
            if check := getattr(files, "check", None):
                check()
        for files in wanted:
            files.fetch()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start all the engines at once, and close them when the block ends."""
        async with AsyncExitStack() as stack:
            stack.callback(self.scheduler.close)
            stack.push_async_callback(self.late.aclose)
            for engine in self.by_role().values():
                stack.push_async_callback(engine.aclose)
            starts = [engine.start() for engine in self.by_role().values()]
            outcomes = await asyncio.gather(*starts, return_exceptions=True)
            for role, outcome in zip(self.by_role(), outcomes, strict=True):
                if isinstance(outcome, VoiceServerError):
                    raise outcome
                if isinstance(outcome, BaseException):
                    cause = getattr(outcome, "strerror", None) or " ".join(str(outcome).split()).rstrip(".")
                    advice = f"check {SETTINGS.get(role, role)}"
                    raise EngineError(f"The {role} did not start ({cause}): {advice}.") from outcome
            self.late.run_ahead(self.scheduler.load.watch_the_loop())
            self.late.run_ahead(log_faults(self.by_role()))
            yield


class NoSound(Detector, Recogniser, Synthesiser):
    """A stand-in for the audio engines in a typed call. It hears nothing, and speaks in an instant."""

    window = 512

    def open(self, language: str = "", expected: Sequence[str] = (), hint: str = "") -> "NoSound":  # type: ignore[override]
        return self

    async def score(self, windows: Samples) -> Sequence[float]:
        return [0.0] * len(windows)

    async def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        yield Speech(silence(len(text)), AGENT_RATE)

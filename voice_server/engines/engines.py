"""The models of one process, loaded once and shared by its calls."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from voice_server.audio.frames import AGENT_RATE, Samples, silence
from voice_server.engines.fallback import Pair
from voice_server.engines.plugins import chat_model_for, load_plugin, reasoner_for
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
from voice_server.engines.scheduler import Priority, Scheduler, working
from voice_server.errors import EngineError, VoiceServerError
from voice_server.settings import Settings
from voice_server.tools.threads import in_thread

E = TypeVar("E", bound=Engine)


class LateEngines:
    """The engines that are loaded while the server runs, when a call first needs them."""

    def __init__(self) -> None:
        self._loads: dict[str, asyncio.Task[Any]] = {}
        self._jobs: set[asyncio.Task[Any]] = set()
        self._made: list[Engine] = []

    async def get(self, role: str, make: Callable[[], E], *, fetch: bool) -> E:
        """Return the engine for a role, making and starting it on first use or after a failed load."""
        if not (load := self._loads.get(role)) or (load.done() and load.exception()):
            load = self._loads[role] = self.run_ahead(self._load(make, fetch=fetch))
        engine: E = await asyncio.shield(load)
        return engine

    def run_ahead(self, job: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run a job in the background until `aclose`.

        Its failure is not logged, because it shows when the engine is used.
        """
        self._jobs.add(task := asyncio.create_task(job))
        task.add_done_callback(self._jobs.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def aclose(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        await asyncio.gather(*(engine.aclose() for engine in self._made))

    async def _load(self, make: Callable[[], E], *, fetch: bool) -> E:
        self._made.append(engine := await in_thread(make))
        for files in engine.files() if fetch else ():
            await in_thread(files.fetch)
        await engine.start()
        return engine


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
    _late: LateEngines = field(default_factory=LateEngines)

    @classmethod
    def chosen_by(cls, settings: Settings, *, for_tools: bool = False, sound: bool = True) -> "Engines":
        """Build the engines that the settings name, without loading them.

        `for_tools` adds the reasoner. Without `sound`, no audio model is used.
        """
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
        if settings.router:
            engines.router = load_plugin("router", settings.router)(settings, scheduler)
        if settings.understanding:
            engines.understanding = load_plugin("understanding", settings.understanding)(settings, scheduler)
        return engines

    @classmethod
    def for_tasks(cls, settings: Settings) -> "Engines":
        """Build only the reasoner, for tasks that run without a call."""
        scheduler, absent = Scheduler(settings.threads), cast(Any, NoSound())
        return cls(absent, absent, absent, absent, None, scheduler, reasoner_for(settings, scheduler))

    def reader_for(self, language: str) -> Understanding | None:
        """Return the understanding model, if there is one and it reads this language."""
        return self.understanding if self.understanding and language in self.understanding.languages else None

    async def late_router(self, settings: Settings) -> Router:
        """Return the router that was chosen, or else load the default one."""
        return self.router or await self._late.get(
            "router", lambda: load_plugin("router", "embedding")(settings, self.scheduler), fetch=True
        )

    async def late_reasoner(self, settings: Settings) -> Reasoner:
        """Return the reasoner once it is ready, loading it now if need be."""
        reasoner = self.reasoner or await self._late.get(
            "reasoner", lambda: reasoner_for(settings, self.scheduler), fetch=False
        )
        await reasoner.ready()
        return reasoner

    async def late_embedder(self, settings: Settings) -> Embedder | None:
        """Return the embedder, loading it on first use, or None if it is turned off."""
        if not (name := settings.embedder):
            return None
        embedder: Embedder = await self._late.get(
            "embedder", lambda: load_plugin("embedder", name)(settings, self.scheduler), fetch=True
        )
        return embedder

    async def late_recogniser(self, settings: Settings) -> Recogniser:
        """Return a real recogniser, loading one now if the engines were built without sound."""
        if not isinstance(self.recogniser, NoSound):
            return self.recogniser
        make = load_plugin("recogniser", settings.recogniser)
        recogniser: Recogniser = await self._late.get(
            "recogniser", lambda: make(settings, self.scheduler), fetch=True
        )
        return recogniser

    async def add_reasoner(self, settings: Settings) -> Reasoner:
        """Add the reasoner, for an agent with tools that appears after the start."""
        self.reasoner = self.reasoner or await self._late.get(
            "reasoner", lambda: reasoner_for(settings, self.scheduler), fetch=False
        )
        return self.reasoner

    def load_late(self, settings: Settings, *, with_reasoner: bool) -> None:
        """Start loading the router, and perhaps the reasoner, in the background."""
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
            "understanding": self.understanding,
            "router": self.router,
            "reasoner": self.reasoner,
        }
        return {role: engine for role, engine in roles.items() if engine}

    async def try_out(self, apology: str, voice: str, *, quietly: bool = False) -> None:
        """Load a voice by synthesising the apology, which is kept. `quietly` ignores a failure."""
        if (apology, voice) not in self.apologies:
            with suppress(Exception) if quietly else nullcontext(), working(Priority.AHEAD):
                self.apologies[apology, voice] = [
                    each async for each in self.synthesiser.speak(apology, voice)
                ]

    def fallen_back(self) -> list[str]:
        """Return the roles that a fallback is filling now."""
        return [role for role, each in self.by_role().items() if isinstance(each, Pair) and each.fallen_back]

    def fetch(self, *, with_reasoner: bool = False) -> None:
        """Download the engines' models, and block until that is done.

        Unless `with_reasoner` is set, the reasoner fetches its own later, while calls go on.
        """
        for engine in self.by_role().values():
            if with_reasoner or engine is not self.reasoner:
                for files in engine.files():
                    files.fetch()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start all the engines at once, and close them when the block ends."""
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


class NoSound(Detector, Recogniser, Synthesiser):
    """A stand-in for the audio engines in a typed call. It hears nothing, and speaks in an instant."""

    window = 512

    def open(self, language: str = "", expected: Sequence[str] = (), hint: str = "") -> "NoSound":  # type: ignore[override]
        return self

    async def score(self, windows: Samples) -> Sequence[float]:
        return [0.0] * len(windows)

    async def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        yield Speech(silence(len(text)), AGENT_RATE)

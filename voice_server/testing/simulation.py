"""Runs an agent on fake engines, with a store in memory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from voice_server.agent import Agent
from voice_server.call.managed import ManagedCall
from voice_server.call_info import CallInfo
from voice_server.engines import protocols
from voice_server.engines.engines import Engines
from voice_server.server.agent_resolver import AgentResolver, AgentSource
from voice_server.server.backend import open_backend
from voice_server.settings import Settings
from voice_server.store.database import Database
from voice_server.testing.caller import Caller, connected
from voice_server.testing.fakes import FakeChatModel, FakeDetector, FakeRecogniser, FakeSynthesiser
from voice_server.testing.reasoning import FakeReasoner, FakeRouter
from voice_server.testing.understanding import FakeUnderstanding
from voice_server.tools.call_control import NotAnswered
from voice_server.tools.threads import NoThreads
from voice_server.transports.call_host import RING_SECONDS


@asynccontextmanager
async def simulate(
    agent: AgentSource, *, call: CallInfo | None = None, **options: Any
) -> AsyncIterator[Caller]:
    """Yield a caller who is connected to the agent.

    Other keywords are settings, or engines such as `chat_model=`. Engines that are not given are fakes.
    """
    async with (
        simulated_server(agent, **options) as new_call,
        connected(await new_call(call or CallInfo())) as caller,
    ):
        yield caller


@asynccontextmanager
async def simulated_server(
    agent: AgentSource,
    *,
    detector: protocols.Detector | None = None,
    recogniser: protocols.Recogniser | None = None,
    chat_model: protocols.ChatModel | None = None,
    synthesiser: protocols.Synthesiser | None = None,
    reasoner: protocols.Reasoner | None = None,
    router: protocols.Router | None = None,
    understanding: protocols.Understanding | None = None,
    database: Database | None = None,
    **settings: Any,
) -> AsyncIterator[Callable[[CallInfo], Awaitable[ManagedCall]]]:
    """Start a backend on fake engines, and yield a function that makes a call on it."""
    recogniser = recogniser or FakeRecogniser()
    if isinstance(recogniser, FakeRecogniser):  # an echo canceller takes the fakes' tones for hum
        settings.setdefault("echo_cancellation", False)
    settings.setdefault("embedder", "none")
    chosen = Settings(**settings)
    engines = Engines(
        detector or FakeDetector(),
        recogniser,
        chat_model or FakeChatModel(),
        synthesiser or FakeSynthesiser(),
    )
    engines.reasoner = reasoner or FakeReasoner()
    engines.understanding = understanding or FakeUnderstanding()
    if router or isinstance(engines.understanding, FakeUnderstanding):  # which chooses no tools
        engines.router = router or FakeRouter()

    async def new_call(info: CallInfo) -> ManagedCall:
        return ManagedCall(await backend.agent_for(info), backend, info)

    async with open_backend(
        AgentResolver(agent),
        "simulated",
        engines,
        chosen,
        scratch=True,
        database=database,
        threads=NoThreads(),
    ) as backend:
        backend.ring = _nobody_answers
        yield new_call


async def _nobody_answers(destination: str, announcer: Agent) -> ManagedCall:
    await asyncio.sleep(RING_SECONDS)
    raise NotAnswered("Nobody answered.")

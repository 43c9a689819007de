"""An agent on fake engines, with a store in memory."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.call.parties import Parties
from voice_server.engines import protocols
from voice_server.engines.engines import Engines
from voice_server.reasoning.upkeep import open_workshop
from voice_server.settings import Settings
from voice_server.store.database import Database, open_database
from voice_server.store.ledger import Ledger
from voice_server.testing.caller import Caller, connected
from voice_server.testing.fakes import FakeChatModel, FakeDetector, FakeRecogniser, FakeSynthesiser
from voice_server.testing.reasoning import FakeReasoner, FakeRouter
from voice_server.tools.threads import NoThreads


class _Phone:
    """All that is asked of it succeeds, and shows in the journal."""

    async def send_keys(self, keys: str) -> None:
        return

    async def transfer(self, destination: str) -> None:
        return


@asynccontextmanager
async def simulate(
    agent: Agent, *, from_number: str | None = None, to_number: str | None = None, **options: Any
) -> AsyncIterator[Caller]:
    """A connected call, by phone if a number is given.

    Other keywords are engines (`chat_model=`), which are fakes if not given, or settings.
    """
    parties = Parties("sip", from_number, to_number) if from_number or to_number else None
    async with simulated_server(agent, parties=parties, **options) as new_call:
        call = new_call(parties.phone_caller if parties else None)
        call.control.signalling = _Phone() if parties else None
        async with connected(call) as caller:
            yield caller


@asynccontextmanager
async def simulated_server(
    agent: Agent,
    *,
    detector: protocols.Detector | None = None,
    recogniser: protocols.Recogniser | None = None,
    chat_model: protocols.ChatModel | None = None,
    synthesiser: protocols.Synthesiser | None = None,
    reasoner: protocols.Reasoner | None = None,
    router: protocols.Router | None = None,
    database: Database | None = None,
    parties: Parties | None = None,
    **settings: Any,
) -> AsyncIterator[Callable[[str | None], Call]]:
    """Yields a function that makes a call for a caller's id."""
    recogniser = recogniser or FakeRecogniser()
    if isinstance(recogniser, FakeRecogniser):  # an echo canceller takes the fakes' tones for hum
        settings.setdefault("echo_cancellation", False)
    chosen = Settings(**settings)
    engines = Engines(
        detector or FakeDetector(),
        recogniser,
        chat_model or FakeChatModel(),
        synthesiser or FakeSynthesiser(),
    )
    if agent.tools:
        engines.reasoner = reasoner or FakeReasoner()
        engines.router = (router or FakeRouter()) if engines.needs_router(chosen) else None
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(engines.running(chosen.apology, agent.voice or chosen.voice))
        workshop = None
        if engines.reasoner:
            ledger = Ledger(database or await stack.enter_async_context(open_database(None)), "simulated")
            opening = open_workshop(
                agent, engines.reasoner, engines.router, chosen, ledger, threads=NoThreads()
            )
            workshop = await stack.enter_async_context(opening)
        yield lambda caller: Call(agent, engines, chosen, workshop=workshop, caller=caller, parties=parties)

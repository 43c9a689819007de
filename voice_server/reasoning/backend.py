"""All that the calls of one process share: its models, its store, and its workshop if the agent has tools."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from voice_server.agent import Agent
from voice_server.engines.engines import Engines
from voice_server.reasoning.upkeep import open_workshop
from voice_server.reasoning.workshop import Workshop
from voice_server.settings import Settings
from voice_server.store.archive import Archive
from voice_server.store.database import open_database
from voice_server.store.ledger import Ledger


@dataclass(frozen=True)
class Backend:
    archive: Archive
    workshop: Workshop | None


@asynccontextmanager
async def open_backend(
    agent: Agent,
    name: str,
    engines: Engines,
    settings: Settings,
    *,
    adopts: bool = True,
    in_memory: bool = False,
) -> AsyncIterator[Backend]:
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(open_database(None if in_memory else settings))
        await stack.enter_async_context(engines.running(settings.apology, settings.voice))
        workshop = None
        if agent.tools and engines.reasoner:
            ledger = Ledger(database, name)
            opening = open_workshop(agent, engines.reasoner, engines.router, settings, ledger, adopts=adopts)
            workshop = await stack.enter_async_context(opening)
        yield Backend(Archive(database, name), workshop)

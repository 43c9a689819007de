"""A server on the virtual clock whose SQLite store holds any number of ended calls."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from benchmarks.operations.instant_server import instant_engines
from benchmarks.operations.scaling.calls import Reasoner, Talk, order_tools
from voice_server import Agent
from voice_server.call.inputs import HangUp
from voice_server.call_info import CallInfo
from voice_server.journal.events import CALLER_HUNG_UP
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.service import Service
from voice_server.settings import Settings
from voice_server.store import schema
from voice_server.store.connecting import FILE
from voice_server.testing import FakeUnderstanding
from voice_server.tools.threads import NoThreads

IDLE_SECONDS = 310  # in which every periodic query is made
COPIED_EVENTS = 5  # of each stored call


@dataclass
class StoredCalls:
    """What a server is asked to do beside its stored calls."""

    service: Service
    http: httpx2.AsyncClient
    newest: str = ""

    async def place_call(self) -> None:
        """Hold a call of one turn with a tool, for a known caller, until its report is written."""
        manager, info = self.service.call_manager, CallInfo(caller="ada")
        with manager.admit(await manager.agent_for(info), info) as call:
            call.connect()
        await Talk(call, spoken=False).take_turns(1)
        call.send(HangUp(CALLER_HUNG_UP))
        while manager.held(call.id):
            await asyncio.sleep(0.1)
        self.newest = call.id

    async def list_calls(self) -> None:
        (await self.http.get("/calls")).raise_for_status()

    async def read_call(self) -> None:
        (await self.http.get(f"/calls/{self.newest}/events")).raise_for_status()

    async def stay_idle(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)


@asynccontextmanager
async def stored_calls(count: int) -> AsyncIterator[StoredCalls]:
    """Run a server, place one call, and store `count` copies of it with its task and its action."""
    engines = instant_engines()
    engines.reasoner, engines.understanding = Reasoner(), FakeUnderstanding()
    with TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder), max_calls=2, embedder="none", retention_days=30)
        service = Service(
            AgentResolver(Agent("Be brief.", tools=order_tools(1))), "scaling", engines, settings
        )
        transport = httpx2.ASGITransport(service.app)
        async with (
            service.running(),
            httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http,
        ):
            threads = service.call_manager.ready().threads
            threads.call = NoThreads().call  # type: ignore[method-assign]
            await (server := StoredCalls(service, http)).place_call()
            _copy_call(settings.data_dir / FILE, count)
            yield server


def _copy_call(path: Path, count: int) -> None:
    own_id = "printf('%032x', n)"
    changes = dict.fromkeys(("id", "call_id", "task_id"), own_id) | {"caller": "'caller ' || n"}
    changes |= {name: f"{name} - n" for name in ("started", "ended", "seen", "created", "finished")}
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    with closing(sqlite3.connect(path)) as connection, connection:
        for table in (schema.calls, schema.events, schema.tasks, schema.actions):
            names = table.columns.keys()
            values = ", ".join(changes.get(name, name) for name in names)
            only = f"WHERE number < {COPIED_EVENTS}" * (table is schema.events)
            connection.execute(
                f"INSERT INTO {table.name} ({', '.join(names)}) {numbers} "
                f"SELECT {values} FROM numbers, {table.name} {only}"
            )
            if not connection.execute("SELECT changes()").fetchone()[0] >= count:
                raise RuntimeError(f"The call has left no row in {table.name}.")

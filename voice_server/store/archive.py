"""Calls and their journals."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, insert, select, update

from voice_server.errors import StoreError
from voice_server.journal.events import CallEnded, Event
from voice_server.journal.journal import Journal
from voice_server.store import schema
from voice_server.store.database import Database

log = logging.getLogger("voice_server")
SPILL_SECONDS = 1.0


class Archive:
    def __init__(self, database: Database, agent: str) -> None:
        self._database, self._agent = database, agent

    async def keep(self, call_id: str, caller: str | None, journal: Journal) -> None:
        """Writes the journal as it grows, until the call ends. What fails is tried again with the next."""
        started = self._database.now() - journal.now()
        call = {"id": call_id, "agent": self._agent, "caller": caller, "started": started}
        ending = asyncio.ensure_future(_ended(journal))
        written, failing, last = 0, False, False
        try:
            while not last:
                await asyncio.wait([ending], timeout=SPILL_SECONDS)
                last, batch = journal.ended, journal.events[written:]
                try:
                    if batch:
                        await self._write(call, written, batch)
                    written, failing = written + len(batch), False
                except StoreError as error:
                    if not failing:
                        log.warning("call %s is not being stored. %s", call_id[:8], error)
                    failing = True
        finally:
            ending.cancel()

    async def journal(self, call_id: str) -> list[str] | None:
        """Each event as JSON, or None for an unknown call."""
        table = schema.events
        query = select(table.c.json).where(table.c.call_id == call_id).order_by(table.c.number)
        if call_id.isalnum():
            return await self._database.run(lambda connection: list(connection.scalars(query))) or None
        return None

    async def _write(self, call: Mapping[str, object], first: int, batch: Sequence[Event]) -> None:
        def write(connection: Connection) -> None:
            if not first:
                connection.execute(insert(schema.calls), call)
            rows = [
                {"call_id": call["id"], "number": number, "json": event.to_json()}
                for number, event in enumerate(batch, first)
            ]
            connection.execute(insert(schema.events), rows)
            if isinstance(batch[-1], CallEnded):
                ended = schema.calls.c.started + batch[-1].at
                connection.execute(update(schema.calls).filter_by(id=call["id"]).values(ended=ended))

        await self._database.run(write)


async def _ended(journal: Journal) -> None:
    async for _ in journal.follow():
        pass

"""Calls and their journals."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, update

from voice_server.errors import StoreError
from voice_server.journal.events import CallEnded, Event, Failure
from voice_server.journal.journal import Journal
from voice_server.journal.wordless import wordless
from voice_server.store import schema
from voice_server.store.database import Database

log = logging.getLogger("voice_server")
SPILL_SECONDS = 1.0


@dataclass(frozen=True)
class CallRow:
    id: str
    agent: str
    started: float
    seconds: float | None  # None while it is live, or if its server crashed


class Archive:
    def __init__(self, database: Database, agent: str, *, words: bool = True) -> None:
        self._database, self._agent, self._words = database, agent, words

    async def keep(self, call_id: str, caller: str | None, journal: Journal) -> None:
        """Writes the journal as it grows, until the call ends. What fails is tried again with the next."""
        started = self._database.now() - journal.now()
        call = {"id": call_id, "agent": self._agent, "caller": caller, "started": started}
        written, failing, last = 0, False, False
        while not last:
            await journal.wait_for_end(SPILL_SECONDS)
            last, batch = journal.ended, journal.events[written:]
            try:
                if batch:
                    await self._write(call, written, batch)
                written, failing = written + len(batch), False
            except StoreError as error:
                if not failing:
                    log.warning("The call is not being stored. %s", error)
                    journal.record(Failure("store", "The call is not being stored. The log says why."))
                failing = True

    async def calls(self, count: int, prefix: str = "") -> list[CallRow]:
        """Of every agent, newest first."""
        table = schema.calls
        query = select(table.c.id, table.c.agent, table.c.started, table.c.ended - table.c.started)
        query = query.where(table.c.id.startswith(prefix, autoescape=True)).order_by(table.c.started.desc())
        return await self._database.run(lambda db: [CallRow(*row) for row in db.execute(query.limit(count))])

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
                connection.execute(insert(schema.calls), {**call, "seen": call["started"]})
            rows = [
                {
                    "call_id": call["id"],
                    "number": number,
                    "json": (event if self._words else wordless(event)).to_json(),
                }
                for number, event in enumerate(batch, first)
            ]
            connection.execute(insert(schema.events), rows)
            seen = schema.calls.c.started + batch[-1].at
            times = {"seen": seen, "ended": seen if isinstance(batch[-1], CallEnded) else None}
            connection.execute(update(schema.calls).filter_by(id=call["id"]).values(times))

        await self._database.run(write)

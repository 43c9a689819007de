"""Stores and reads calls and their journals."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, true, update

from voice_server.errors import StoreError
from voice_server.journal.events import CallEnded, Event, Failure
from voice_server.journal.journal import Journal
from voice_server.journal.masking import CallCards, wordless
from voice_server.store.database import Database
from voice_server.store.projects import Project
from voice_server.store.schema import calls, events, projects

log = logging.getLogger("voice_server")

WRITE_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True)
class CallRow:
    """A stored call, as it is listed."""

    id: str
    agent: str  # its file
    started: float
    seconds: float | None  # None while it is live, or if its server crashed


@dataclass(frozen=True)
class CallState:
    """What the store knows of whether a call is live."""

    has_ended: bool
    seen: float  # it keeps changing for as long as a server holds the call


class Archive:
    """One project's calls. With no project it reads those of all, as only the command line may."""

    def __init__(self, database: Database, project: Project | None, *, words: bool = True) -> None:
        self._database, self._project, self._words = database, project, words

    async def keep(
        self,
        call_id: str,
        caller: str | None,
        journal: Journal,
        send: Callable[[Failure], None],
        *,
        maker: str | None = None,
        on_entered: Callable[[Connection], None] = lambda _: None,
    ) -> None:
        """Store a call, and write its journal as it grows.

        A failed write is retried with the next. `send` is given one `error` event for each run of failures.
        """
        assert self._project
        call = {"id": call_id, "agent": self._project.id, "caller": self._project.stored_caller(caller)}
        times = dict.fromkeys(("started", "seen"), self._database.now() - journal.now())
        writer = _Writer(call | times | {"maker": self._stored_maker(maker)}, on_entered, words=self._words)
        failing, last = False, False
        while not last:
            if last := journal.ended:
                await journal.wait_until_whole()
            try:
                await writer.catch_up(self._database, list(journal.events))
                failing = False
            except StoreError as error:
                if not failing:
                    log.warning("The call is not being stored. %s", error)
                    send(Failure("store", "The call is not being stored. The log says why."))
                failing = True
            await journal.wait_for_end(WRITE_INTERVAL_SECONDS)

    def calls(self, count: int, prefix: str = "") -> Awaitable[list[CallRow]]:
        """Read up to `count` calls whose ids start with `prefix`, newest first."""
        place = func.coalesce(func.nullif(projects.c.file, ""), calls.c.agent)
        query = (
            select(calls.c.id, place, calls.c.started, calls.c.ended - calls.c.started)
            .outerjoin_from(calls, projects, calls.c.agent == projects.c.id)
            .where(self._readable(), calls.c.id.startswith(prefix, autoescape=True))
            .order_by(calls.c.started.desc())
        )
        return self._database.run(lambda db: [CallRow(*row) for row in db.execute(query.limit(count))])

    async def journal(self, call_id: str, first: int = 0, limit: int | None = None) -> list[str] | None:
        """Return up to `limit` of a call's events from number `first` on, as JSON, or None if it is unknown."""
        query = select(events.c.json).where(events.c.call_id == call_id, events.c.number >= first)

        def read(connection: Connection) -> list[str] | None:
            if not connection.scalar(select(calls.c.id).filter_by(id=call_id).where(self._readable())):
                return None
            return list(connection.scalars(query.order_by(events.c.number).limit(limit)))

        return await self._database.read(read) if call_id.isalnum() else None

    async def state(self, call_id: str) -> CallState | None:
        """Return whether a call has ended and when it was last written, or None if it is unknown."""
        query = select(calls.c.ended.is_not(None), calls.c.seen).where(
            calls.c.id == call_id, self._readable()
        )
        row = call_id.isalnum() and await self._database.read(lambda db: db.execute(query).first())
        return CallState(*row) if row else None

    async def made_by(self, call_id: str, maker: str) -> bool:
        """Return whether `maker` placed a stored call."""
        query = (
            select(calls.c.id).filter_by(id=call_id, maker=self._stored_maker(maker)).where(self._readable())
        )
        return bool(maker and call_id.isalnum() and await self._database.run(lambda db: db.scalar(query)))

    def _readable(self) -> ColumnElement[bool]:
        return calls.c.agent.in_(self._project.readable) if self._project else true()

    def _stored_maker(self, maker: str | None) -> str | None:
        """Return a maker as it is stored. It may be a hash of a phone number, so it gets a pseudonym."""
        pseudonyms = self._project and self._project.pseudonyms
        return pseudonyms.of(maker) if pseudonyms and maker else maker


class _Writer:
    """Writes one call's journal.

    A card number is recognised only at its last digit, and the whole journal is then written again without
    it.
    """

    def __init__(
        self, call: Mapping[str, object], on_entered: Callable[[Connection], None], *, words: bool
    ) -> None:
        self._call, self._on_entered, self._words = call, on_entered, words
        self._cards, self._read = CallCards(), 0
        self._written = self._cards_masked = 0

    async def catch_up(self, database: Database, journal: Sequence[Event]) -> None:
        if len(journal) > self._written:
            await database.run(lambda connection: self._write(connection, journal))
            if self._written and len(self._cards.known) > self._cards_masked:
                await database.purge_log()
            self._written, self._cards_masked = len(journal), len(self._cards.known)

    def _write(self, connection: Connection, journal: Sequence[Event]) -> None:
        call_id, first = self._call["id"], self._written
        if not first:
            connection.execute(insert(calls), self._call)
            self._on_entered(connection)
        seen = calls.c.started + journal[-1].at
        times = {"seen": seen, "ended": seen if isinstance(journal[-1], CallEnded) else None}
        if not connection.execute(update(calls).filter_by(id=call_id).values(times)).rowcount:
            return  # it has been forgotten
        if self._words:
            self._cards.read(journal[self._read :])
            self._read = len(journal)
        if len(self._cards.known) > self._cards_masked:
            connection.execute(delete(events).filter_by(call_id=call_id))
            first = 0
        stored = map(self._cards.mask_event if self._words else wordless, journal[first:])
        rows = [
            {"call_id": call_id, "number": n, "json": each.to_json()} for n, each in enumerate(stored, first)
        ]
        connection.execute(insert(events), rows)

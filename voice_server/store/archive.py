"""Stores and reads calls and their journals."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select, true

from voice_server.errors import StoreError
from voice_server.journal.events import Failure
from voice_server.journal.journal import Journal
from voice_server.store.database import Database
from voice_server.store.journal_writer import JournalWriter
from voice_server.store.projects import Project
from voice_server.store.schema import calls, events, projects

log = logging.getLogger("voice_server")

WRITE_INTERVAL_SECONDS = 1.0
PAGE_EVENTS, PAGE_CHARACTERS = 500, 256 * 1024
LOOK_BACK_CHARACTERS = 2**20


@dataclass(frozen=True)
class CallRow:
    """A stored call, as it is listed."""

    id: str
    agent: str  # its file
    started: float
    seconds: float | None  # None while it is live, or if its server crashed


class Page(NamedTuple):
    """Some of a stored journal's events, each as JSON."""

    lines: list[str]
    next_number: int  # numbers may have gaps, as after a deletion that was broken off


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

        It returns soon after the call's end, even if writes are still being tried. `send` is given one
        `error` event for each run of failures.
        """
        assert self._project
        call = {"id": call_id, "agent": self._project.id, "caller": self._project.stored_caller(caller)}
        call |= {"maker": self._stored_maker(maker)}
        started = self._database.now() - journal.now()
        writer = JournalWriter(self._database, call, started, on_entered, words=self._words)
        writer.enter()
        failing, last = False, False
        while not last:
            if last := journal.ended:
                await journal.wait_until_whole()
            try:
                await writer.catch_up(journal.events)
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
        return self._database.read(lambda db: [CallRow(*row) for row in db.execute(query.limit(count))])

    async def journal(self, call_id: str) -> list[str] | None:
        """Return all of a call's events, each as JSON, or None for an unknown call."""
        query = select(events.c.json).filter_by(call_id=call_id).order_by(events.c.number)

        def read(connection: Connection) -> list[str] | None:
            if not connection.scalar(select(calls.c.id).filter_by(id=call_id).where(self._readable())):
                return None
            return list(connection.scalars(query))

        return await self._database.read(read) if call_id.isalnum() else None

    async def page(self, call_id: str, first: int) -> Page | None:
        """Return a call's events from number `first` on, or None if it has none.

        It stops at `PAGE_EVENTS`, or once they make up `PAGE_CHARACTERS`.
        """
        is_ours = select(calls.c.id).where(calls.c.id == call_id, self._readable()).exists()
        query = select(events.c.json).order_by(events.c.number).limit(PAGE_EVENTS)
        query = query.where(events.c.call_id == call_id, events.c.number >= first, is_ours)

        def read(connection: Connection) -> Page | None:
            with connection.scalars(query) as found:
                if not (lines := _up_to(PAGE_CHARACTERS, found)):
                    return None
            last = query.with_only_columns(events.c.number).offset(len(lines) - 1).limit(1)
            return Page(lines, connection.execute(last).scalar_one() + 1)

        return await self._database.read(read) if call_id.isalnum() else None

    async def lines_before(self, call_id: str, number: int, kind: str) -> list[str]:
        """Return the latest events of one type before event `number`, in order, each as JSON."""
        is_ours = select(calls.c.id).where(calls.c.id == call_id, self._readable()).exists()
        query = select(events.c.json).where(events.c.call_id == call_id, events.c.number < number, is_ours)
        query = query.where(events.c.json.startswith(f'{{"type": "{kind}"', autoescape=True))

        def read(connection: Connection) -> list[str]:
            with connection.scalars(query.order_by(events.c.number.desc())) as lines:
                return _up_to(LOOK_BACK_CHARACTERS, lines)[::-1]

        return await self._database.read(read) if call_id.isalnum() else []

    async def has(self, call_id: str) -> bool:
        query = select(calls.c.id).where(calls.c.id == call_id, self._readable())
        return bool(call_id.isalnum() and await self._database.read(lambda db: db.scalar(query)))

    async def made_by(self, call_id: str, maker: str) -> bool:
        """Return whether `maker` placed a stored call."""
        query = (
            select(calls.c.id).filter_by(id=call_id, maker=self._stored_maker(maker)).where(self._readable())
        )
        return bool(maker and call_id.isalnum() and await self._database.read(lambda db: db.scalar(query)))

    def _readable(self) -> ColumnElement[bool]:
        return calls.c.agent.in_(self._project.readable) if self._project else true()

    def _stored_maker(self, maker: str | None) -> str | None:
        """Return a maker as it is stored. It may be a hash of a phone number, so it gets a pseudonym."""
        pseudonyms = self._project and self._project.pseudonyms
        return pseudonyms.of(maker) if pseudonyms and maker else maker


def _up_to(characters: int, lines: Iterable[str]) -> list[str]:
    """Return the first lines, stopping once they have this many characters."""
    taken = []
    for line in lines:
        taken.append(line)
        if (characters := characters - len(line)) <= 0:
            break
    return taken

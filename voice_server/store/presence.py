"""Stores which calls a server still holds, and the requests to stop a call or a task that another holds."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, select, update

from voice_server.store import claims, schema
from voice_server.store.database import Database
from voice_server.store.projects import Project
from voice_server.store.schema import calls, tasks, workers

MOST_WATCHED, MOST_MARKED = 500, 10_000  # calls in one statement
STOP, PROBE = "stop", "presence"  # the names of claims; the first is followed by an id
CLAIM_SECONDS = 86400  # so long that a jump of the clock ends none


@dataclass(frozen=True)
class Unreported:
    """A stored call that has no report yet."""

    id: str
    agent: str
    caller: str | None
    started: float
    ended: float | None
    seen: float  # it keeps changing for as long as a server holds the call


class PresenceStore:
    """What one project's servers tell each other through the store. None of it holds a caller's words."""

    def __init__(self, database: Database, project: Project) -> None:
        self._database, self._project = database, project
        self._unreported = select(
            calls.c.id, calls.c.agent, calls.c.caller, calls.c.started, calls.c.ended, calls.c.seen
        ).where(calls.c.to_post.is_(None), calls.c.agent.in_(project.readable))

    def mark(self, held: Sequence[str], live: Sequence[str]) -> asyncio.Future[bool]:
        """Show that this server still holds some calls. The result is False if none of them is stored.

        Any report on one that is `live` is withdrawn.
        """

        def write(connection: Connection) -> bool:
            misreported = update(calls).where(calls.c.id.in_(live), calls.c.to_post.is_not(None))
            connection.execute(misreported.values(to_post=None, awaits_tasks=None))
            ours = update(calls).where(calls.c.id.in_(held[:MOST_MARKED]))
            return bool(connection.execute(ours.values(seen=self._database.now())).rowcount)

        return self._database.run(write)

    async def probe(self) -> None:
        """Make a write as small as `mark`, which fails if another server's would."""
        await self._hold_claim(PROBE)

    def unreported(self) -> asyncio.Future[list[Unreported]]:
        query = self._unreported.limit(MOST_WATCHED)
        return self._database.read(lambda connection: [Unreported(*row) for row in connection.execute(query)])

    async def unended(self, call_id: str) -> Unreported | None:
        """Read a call, unless the store has its end or its report."""
        query = self._unreported.where(calls.c.id == call_id, calls.c.ended.is_(None))
        row = await self._database.read(lambda connection: connection.execute(query).first())
        return Unreported(*row) if row else None

    async def ask_to_stop(self, subject_id: str) -> None:
        await self._hold_claim(STOP + subject_id)

    def withdraw_request(self, subject_id: str) -> asyncio.Future[bool]:
        return claims.renew(self._database, STOP + subject_id, 0)

    async def asked_to_stop(self) -> list[str]:
        """Read the ids of the calls and tasks that are to be stopped."""
        name, until = schema.claims.c.name, schema.claims.c.until
        # A range, unlike LIKE, is read from the index. Ids are hexadecimal.
        query = select(name).where(name.between(STOP, f"{STOP}g"), until > self._database.now())
        names = await self._database.read(lambda connection: list(connection.scalars(query)))
        return [each.removeprefix(STOP) for each in names]

    async def is_stranded(self, task_id: str) -> bool:
        """Return whether a task is stored as working, although no server holds it or can take it over."""
        query = select(tasks.c.id).where(self._stranded(task_id))
        return bool(await self._database.read(lambda connection: connection.scalar(query)))

    async def cancel_stranded(self, task_id: str) -> None:
        """Store a task as cancelled, if it is stranded."""
        change = update(tasks).where(self._stranded(task_id))
        ended = change.values(status="cancelled", finished=self._database.now())
        await self._database.run(lambda connection: connection.execute(ended))

    def _stranded(self, task_id: str) -> ColumnElement[bool]:
        can_be_adopted = (tasks.c.delivery == "pending") & tasks.c.agent.in_(self._project.workable)
        is_held = tasks.c.worker.in_(select(workers.c.id))
        return (tasks.c.id == task_id) & (tasks.c.status == "working") & ~is_held & ~can_be_adopted

    async def _hold_claim(self, name: str) -> None:
        until = self._database.now() + CLAIM_SECONDS
        if not await claims.renew(self._database, name, until):
            await claims.claim(self._database, name, until)

"""Takes over the tasks and timers of dead processes, a batch at a time and around any that are damaged."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, Table, select, update

from voice_server.errors import StoreError
from voice_server.store.batches import batches, run_and_pause
from voice_server.store.database import Database
from voice_server.store.faults import DatabaseDamaged, Rejected
from voice_server.store.projects import Project
from voice_server.store.schema import actions, tasks, timers, workers

log = logging.getLogger("voice_server")
SALVAGE_SECONDS = 30  # between searches of a damaged table, which take long
# SQLite stores any kind of value in any column.
KINDS: dict[str, Any] = {"origin": dict, "entries": list, "waiting": list, "due": int | float}


class Adoption:
    """One process's search for what others have left."""

    def __init__(self, database: Database, project: Project, worker: str) -> None:
        self._database, self._project, self._worker = database, project, worker
        self._unreadable: set[str] = set()
        self._in_doubt: set[str] = set()  # they may have been taken, by a commit whose answer was lost
        self._salvaged: dict[Table, float] = {}

    async def take(self, table: Table) -> AsyncIterator[RowMapping]:
        """Take and yield the rows of tasks or of timers that are left. Actions cut off become `unknown`."""
        for batch in batches(await self._ids_left(table)):
            async for row in self._take_readable(table, batch):
                yield row

    async def close_lost_actions(self) -> None:
        """Mark as `unknown` the running actions of dead processes, even of tasks that nobody takes over."""
        left = select(tasks.c.id).where(tasks.c.id == actions.c.task_id, _is_unleased(tasks))
        lost = (actions.c.outcome == "running") & left.exists()
        with suppress(DatabaseDamaged):  # that is logged, and such a task is not taken
            if await self._database.read(lambda db: db.scalar(select(actions.c.id).where(lost).limit(1))):
                await self._database.run(
                    lambda db: db.execute(update(actions).where(lost).values(outcome="unknown"))
                )

    def _is_left(self, table: Table) -> ColumnElement[bool]:
        can_go_on = tasks.c.delivery == "pending" if table is tasks else timers.c.text != ""
        is_own = table.c.worker == self._worker
        is_free = (_is_unleased(table) & ~is_own) | (is_own & table.c.id.in_(list(self._in_doubt)))
        return can_go_on & table.c.agent.in_(self._project.workable) & is_free

    async def _ids_left(self, table: Table) -> list[str]:
        query = select(table.c.id).where(self._is_left(table))
        try:
            ids = await self._database.read(lambda connection: list(connection.scalars(query)))
        except DatabaseDamaged:
            ids = await self._salvage_ids(table)
        return [each for each in ids if each not in self._unreadable]

    async def _salvage_ids(self, table: Table) -> list[str]:
        """Look at each row by its id alone, with the ids read from both ends up to any damage."""
        if self._database.elapsed() < self._salvaged.get(table, -SALVAGE_SECONDS) + SALVAGE_SECONDS:
            return []
        ids: dict[str, None] = {}

        def list_ids(order: ColumnElement[str], connection: Connection) -> None:
            for each in connection.scalars(select(table.c.id).order_by(order)):
                ids[each] = None

        for order in (table.c.id.asc(), table.c.id.desc()):
            with suppress(DatabaseDamaged):
                await self._database.read(partial(list_ids, order))
        self._salvaged[table], left = self._database.elapsed(), []
        for batch in batches([each for each in ids if each not in self._unreadable]):
            try:
                left += await self._database.read(partial(self._left_among, table, batch))
            except DatabaseDamaged:
                left += batch
        return left

    def _left_among(self, table: Table, ids: Sequence[str], connection: Connection) -> list[str]:
        # The test is a column and not a filter, so that no index is used but that of the ids.
        query = select(table.c.id, self._is_left(table)).where(table.c.id.in_(ids)).with_for_update()
        return [each for each, is_left in connection.execute(query.order_by(table.c.id)) if is_left]

    async def _take_readable(self, table: Table, ids: Sequence[str]) -> AsyncIterator[RowMapping]:
        """Take some rows, halving a batch that fails until the damaged ones are found."""
        taken: list[str] = []

        def write(connection: Connection) -> Sequence[RowMapping]:
            left = self._left_among(table, ids, connection)
            taken.extend(left)
            if table is tasks:
                theirs = select(actions.c.id, actions.c.outcome).where(actions.c.task_id.in_(left))
                if lost := [each for each, outcome in connection.execute(theirs) if outcome == "running"]:
                    connection.execute(
                        update(actions).where(actions.c.id.in_(lost)).values(outcome="unknown")
                    )
            taking = update(table).where(table.c.id.in_(left)).values(worker=self._worker)
            rows = connection.execute(taking.returning(table)).mappings().all()
            if not all(map(_is_well_formed, rows)):
                raise DatabaseDamaged("The database is damaged: a row holds the wrong kind of value")
            return rows

        try:
            rows = await run_and_pause(self._database, write)
        except Rejected as error:
            if len(ids) == 1:
                self._unreadable.update(ids)
                log.error("The row %s of %s cannot be taken over. %s", ids[0], table.name, error)
                return
            for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :]):
                async for row in self._take_readable(table, half):
                    yield row
            return
        except StoreError:
            self._in_doubt.update(taken)
            raise
        self._in_doubt.difference_update(ids)
        for row in rows:
            yield row


def _is_well_formed(row: RowMapping) -> bool:
    return all(isinstance(row[name], kind) for name, kind in KINDS.items() if name in row)


def _is_unleased(table: Table) -> ColumnElement[bool]:
    return table.c.worker.not_in(select(workers.c.id))

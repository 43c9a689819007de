"""One agent's tasks, timers and audit log. Each task and timer is held by one living process."""

import asyncio
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, RowMapping, Table, delete, insert, select, update

from voice_server.errors import StoreError
from voice_server.store.database import Database
from voice_server.store.records import ActionRecord, TaskRecord, TimerRecord, new_id
from voice_server.store.schema import actions, tasks, timers, workers

R = TypeVar("R", TaskRecord, TimerRecord, ActionRecord)
LEASE_SECONDS = 8.0  # a process that has not been seen for this long is taken for dead
# Without its words a task can be neither resumed nor told later, so it is stored as stale.
WORDLESS_TASK = {"request": "", "result": "", "entries": [], "waiting": [], "origin": {}, "delivery": "stale"}
WORDLESS_TIMER = {"text": "", "origin": {}}
WORDLESS_ACTION = {"arguments": "", "question": None, "review": None, "result": ""}


class Ledger:
    """Writes are queued when they are asked for, in order. Awaiting one tells that it is on disk."""

    def __init__(self, database: Database, agent: str, *, words: bool = True, tag: str = "") -> None:
        self._words = words
        self._run, self.now = database.run, database.now
        self._agent, self._worker = agent, new_id(tag)
        self._mine = {"agent": agent, "worker": self._worker}

    def save(self, task: TaskRecord) -> asyncio.Future[None]:
        row = self._row(task)
        return self._run(lambda connection: _upsert(connection, tasks, row, worker=self._worker))

    def audit(self, action: ActionRecord) -> asyncio.Future[None]:
        """Fails for an action about to run if another process has taken its task over."""
        row = vars(action) | self._blanks(WORDLESS_ACTION)

        def write(connection: Connection) -> None:
            holder = connection.scalar(select(tasks.c.worker).filter_by(id=row["task_id"]).with_for_update())
            if row["outcome"] == "running" and holder != self._worker:
                raise StoreError("The task is not stored as this process's own.")
            _upsert(connection, actions, row)

        return self._run(write)

    def add_timer(self, timer: TimerRecord) -> asyncio.Future[Any]:
        row = vars(timer) | self._mine | self._blanks(WORDLESS_TIMER)
        return self._run(lambda connection: connection.execute(insert(timers), row))

    def end_timer(self, timer: TimerRecord, becomes: TaskRecord | None = None) -> asyncio.Future[bool]:
        """In one transaction, so that a timer fires exactly once. False if it is no longer ours."""
        row = becomes and self._row(becomes)

        def write(connection: Connection) -> bool:
            ours = connection.execute(delete(timers).filter_by(id=timer.id, worker=self._worker)).rowcount
            if ours and row:
                connection.execute(insert(tasks), row)
            return bool(ours)

        return self._run(write)

    def heartbeat(self) -> asyncio.Future[None]:
        return self._run(
            lambda connection: _upsert(connection, workers, {"id": self._worker, "seen": self.now()})
        )

    def retire(self) -> asyncio.Future[Any]:
        """The next process need not wait for the lease to run out."""
        return self._run(lambda connection: connection.execute(delete(workers).filter_by(id=self._worker)))

    def adopt(self) -> asyncio.Future[tuple[list[TaskRecord], list[TimerRecord]]]:
        """Takes over what dead processes left: unfinished tasks, untold results and timers.

        An action that one of them left running becomes `unknown`.
        """

        def take(connection: Connection, table: Table, *only: ColumnElement[bool]) -> Iterable[RowMapping]:
            orphans = update(table).where(table.c.worker.not_in(select(workers.c.id)), *only)
            taking = orphans.filter_by(agent=self._agent).values(worker=self._worker).returning(table)
            return connection.execute(taking).mappings().all()

        def write(connection: Connection) -> tuple[list[TaskRecord], list[TimerRecord]]:
            dead = workers.c.seen < self.now() - LEASE_SECONDS
            connection.execute(delete(workers).where(dead, workers.c.id != self._worker))
            left = select(tasks.c.id).where(
                tasks.c.id == actions.c.task_id, tasks.c.worker.not_in(select(workers.c.id))
            )
            connection.execute(
                update(actions).filter_by(outcome="running").where(left.exists()).values(outcome="unknown")
            )
            found = _records(TaskRecord, take(connection, tasks, tasks.c.delivery == "pending"))
            return found, _records(TimerRecord, take(connection, timers, timers.c.text != ""))

        return self._run(write)

    def has_work(self) -> asyncio.Future[bool]:
        queries = select(tasks.c.id).filter_by(delivery="pending"), select(timers.c.id)
        return self._run(lambda db: any(db.scalar(query.filter_by(agent=self._agent)) for query in queries))

    def untold(self, caller: str | None = None) -> asyncio.Future[list[TaskRecord]]:
        """This process's finished tasks whose results nobody has had: one caller's, or all."""
        query = select(tasks).filter_by(delivery="pending", **self._mine).where(tasks.c.finished.is_not(None))
        query = (query.filter_by(caller=caller) if caller else query).order_by(tasks.c.finished)
        return self._read(TaskRecord, query)

    async def task(self, task_id: str) -> TaskRecord | None:
        query = select(tasks).filter_by(id=task_id, agent=self._agent)
        return next(iter(await self._read(TaskRecord, query)), None) if task_id.isalnum() else None

    def holder_of(self, task_id: str) -> asyncio.Future[str | None]:
        return self._run(lambda connection: connection.scalar(select(tasks.c.worker).filter_by(id=task_id)))

    def actions(self, task_id: str) -> asyncio.Future[list[ActionRecord]]:
        return self._read(
            ActionRecord, select(actions).filter_by(task_id=task_id).order_by(actions.c.started)
        )

    def _read(self, kind: type[R], query: Any) -> asyncio.Future[list[R]]:
        return self._run(lambda connection: _records(kind, connection.execute(query).mappings()))

    def _row(self, task: TaskRecord) -> dict[str, Any]:
        """A copy, since the task goes on while the row is written."""
        lists = {"entries": list(task.entries), "waiting": list(task.waiting)}
        return vars(task) | self._mine | lists | self._blanks(WORDLESS_TASK)

    def _blanks(self, blanks: dict[str, Any]) -> dict[str, Any]:
        return {} if self._words else blanks


async def latest_actions(database: Database, count: int) -> list[ActionRecord]:
    """The end of the audit log of all agents, oldest first."""
    query = select(actions).order_by(actions.c.started.desc()).limit(count)
    found = await database.run(
        lambda connection: _records(ActionRecord, connection.execute(query).mappings())
    )
    return found[::-1]


def _upsert(connection: Connection, table: Table, row: dict[str, Any], **owned: str) -> None:
    if not connection.execute(update(table).filter_by(id=row["id"], **owned).values(row)).rowcount:
        connection.execute(insert(table), row)


def _records(kind: type[R], rows: Iterable[RowMapping]) -> list[R]:
    return [kind(**{field.name: row[field.name] for field in fields(kind)}) for row in rows]

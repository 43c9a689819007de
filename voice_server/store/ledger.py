"""Stores one project's tasks, timers and audit log. Each task and timer is leased by one live process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import fields
from typing import Any, TypeVar

from sqlalchemy import Connection, RowMapping, delete, insert, select, update

from voice_server.cards import Cards
from voice_server.errors import StoreError
from voice_server.store.adoption import Adoption
from voice_server.store.backlog import failed
from voice_server.store.database import OWN_WRITES_SECONDS, PATIENCE, Database
from voice_server.store.faults import Rejected
from voice_server.store.leases import Lease
from voice_server.store.projects import Project
from voice_server.store.records import UNCLAIMED, ActionRecord, TaskRecord, TimerRecord, new_id
from voice_server.store.schema import actions, tasks, timers

R = TypeVar("R", TaskRecord, TimerRecord, ActionRecord)
Owned = TypeVar("Owned", TaskRecord, TimerRecord)
WRITE_AHEAD_SECONDS = 60  # that an action waits for a store that fails
# Without its words a task can be neither resumed nor told later, so it is stored as stale.
WORDLESS_TASK = {"request": "", "result": "", "entries": [], "waiting": [], "origin": {}, "delivery": "stale"}
WORDLESS_TIMER = {"text": "", "origin": {}}
WORDLESS_ACTION = {"arguments": "", "question": None, "review": None, "result": ""}
WITH_WORDS = ("request", "result", "entries", "waiting", "text", *WORDLESS_ACTION)


class Ledger:
    """One process's access to a project's tasks, timers and audit log.

    A task's writes land in order, and are tried until they do, whether or not they are awaited.
    """

    def __init__(self, database: Database, project: Project, *, words: bool = True, tag: str = "") -> None:
        self.database, self._words = database, words
        self._run, self.now = database.run, database.now
        self.project, self.worker = project, new_id(tag)
        self.lease, self._adoption = Lease(database, self.worker), Adoption(database, project, self.worker)
        self._unsaved: dict[str, tuple[TaskRecord, asyncio.Future[None]]] = {}  # with each one's last write

    def save(self, task: TaskRecord) -> asyncio.Future[None]:
        """Insert or update a task. One that has been forgotten, or taken over, is left as it is.

        The result is a `StoreError` if that is not on disk soon.
        """
        if not (task.stored or task.id in self._unsaved) and self.database.backlog.is_crowded:
            return failed(StoreError("Too much is waiting to be written."))
        row = self._task_row(task)

        def write(connection: Connection) -> None:
            values = _without_cards(row)
            changes = {name: value for name, value in values.items() if name != "agent"}
            saving = update(tasks).filter_by(id=task.id, worker=self.worker).values(changes)
            if not connection.execute(saving).rowcount and not task.stored:
                connection.execute(insert(tasks), values)

        def note_end(saved: asyncio.Future[None]) -> None:
            task.stored |= not saved.exception()
            if self._unsaved.get(task.id, (task, None))[1] is saved:
                del self._unsaved[task.id]

        size = len(row["result"]) + sum(len(entry.get("content") or "") for entry in row["entries"])
        saved = self.database.write(_subject(task.id), "state", write, size=size)
        self._unsaved[task.id] = task, saved
        saved.add_done_callback(note_end)
        return (
            saved if saved.done() else self.database.backlog.landed(_subject(task.id), PATIENCE, name="state")
        )

    def is_unsaved(self, task_id: str) -> bool:
        """Return whether what is stored of a task is out of date."""
        return task_id in self._unsaved

    def audit(self, action: ActionRecord) -> asyncio.Future[None]:
        """Insert or update an action. One that is about to run fails if its task has been taken over."""
        row = vars(action) | self._blanks(WORDLESS_ACTION)

        def write(connection: Connection) -> None:
            holder = connection.scalar(select(tasks.c.worker).filter_by(id=row["task_id"]).with_for_update())
            if row["outcome"] == "running" and holder != self.worker:
                raise Rejected("The task is not stored as this process's own.")
            if holder:  # or else the task has been forgotten
                values = _without_cards(row)
                if not connection.execute(update(actions).filter_by(id=row["id"]).values(values)).rowcount:
                    connection.execute(insert(actions), values)

        subject, size = _subject(action.task_id), len(row["arguments"]) + len(row["result"])
        return self.database.write(subject, f"action {action.id}", write, size=size, wait=WRITE_AHEAD_SECONDS)

    def add_timer(self, timer: TimerRecord) -> asyncio.Future[Any]:
        """Try once to store a timer. If the result is a `StoreError`, the timer does not stay stored."""
        row, begun = self._row(timer) | self._blanks(WORDLESS_TIMER), []

        def write(connection: Connection) -> None:
            begun.append(True)
            connection.execute(insert(timers), _without_cards(row))

        def undo_if_failed(added: asyncio.Future[None]) -> None:
            if begun and not added.cancelled() and added.exception():  # its commit may have landed
                removal = delete(timers).filter_by(id=timer.id)
                self.database.write(f"timer {timer.id}", "removal", lambda db: db.execute(removal))

        (added := self._run(write)).add_done_callback(undo_if_failed)
        return asyncio.shield(added)

    def end_timer(self, timer: TimerRecord, becomes: TaskRecord | None = None) -> asyncio.Future[bool]:
        """Delete a timer and store the task that it becomes. The result is False if it is no longer ours.

        Both are one transaction, so that a timer fires exactly once. After a failure, it may be repeated.
        """
        row = becomes and self._task_row(becomes)

        def write(connection: Connection) -> bool:
            ours = connection.execute(delete(timers).filter_by(id=timer.id, worker=self.worker)).rowcount
            if ours and row:
                connection.execute(insert(tasks), _without_cards(row))
            elif row:
                ours = connection.scalar(select(tasks.c.id).filter_by(id=row["id"], worker=self.worker))
            return bool(ours)

        return self._run(write)

    async def adopt(self) -> AsyncIterator[TaskRecord | TimerRecord]:
        """Take over and yield what dead processes left: unfinished tasks, untold results and timers.

        An action that one of them left running becomes `unknown`. A row that cannot be read is logged.
        """
        await self._adoption.close_lost_actions()
        async for row in self._adoption.take(tasks):
            yield self._owned_record(TaskRecord, row)
        async for row in self._adoption.take(timers):
            yield self._owned_record(TimerRecord, row)

    def has_work(self) -> asyncio.Future[bool]:
        """Tell whether the project has any timer, or any task whose result has not been delivered."""
        names = self.project.workable
        queries = (
            select(tasks.c.id).filter_by(delivery="pending").where(tasks.c.agent.in_(names)),
            select(timers.c.id).where(timers.c.agent.in_(names)),
        )
        return self.database.read(lambda connection: any(map(connection.scalar, queries)))

    async def untold(self, caller: str) -> list[TaskRecord]:
        """Return a caller's undelivered results that this process holds, even those not yet on disk."""
        query = select(tasks).filter_by(delivery="pending", worker=self.worker, caller=caller)
        unsaved = dict(self._unsaved)  # a write may land while the rows are read
        stored = await self._read_tasks(query.where(tasks.c.finished.is_not(None)))
        latest = {task.id: task for task in stored}
        latest |= {task.id: task for task, _ in (unsaved | self._unsaved).values() if self._words}
        untold = (
            task for task in latest.values() if task.finished is not None and task.delivery == "pending"
        )
        return sorted((task for task in untold if task.caller == caller), key=lambda task: task.finished or 0)

    def saved(self, task_id: str, seconds: float = PATIENCE) -> asyncio.Future[None]:
        """Wait for this process's writes of a task. The result is a `StoreError` if they do not land soon."""
        return self.database.backlog.landed(_subject(task_id), seconds)

    async def task(self, task_id: str) -> TaskRecord | None:
        await self._own_writes(task_id)
        query = select(tasks).filter_by(id=task_id).where(tasks.c.agent.in_(self.project.readable))
        return next(iter(await self._read_tasks(query)), None) if task_id.isalnum() else None

    def holder_of(self, task_id: str) -> asyncio.Future[str | None]:
        """Read the id of the process that leases a task."""
        return self.database.read(lambda db: db.scalar(select(tasks.c.worker).filter_by(id=task_id)))

    def holder_for(self, caller: str) -> asyncio.Future[str | None]:
        """Read the id of a process that has an undelivered task of this caller's, or else a timer."""
        ids, names = (caller, self.project.stored_caller(caller)), self.project.workable
        of_tasks, of_timers = (
            select(table.c.worker).where(table.c.caller.in_(ids), table.c.agent.in_(names)).limit(1)
            for table in (tasks, timers)
        )
        pending = of_tasks.where(tasks.c.delivery == "pending")
        return self.database.read(lambda db: db.scalar(pending) or db.scalar(of_timers))

    async def actions(self, task_id: str) -> list[ActionRecord]:
        await self._own_writes(task_id)
        query = select(actions).filter_by(task_id=task_id).order_by(actions.c.started)
        return await self.database.read(
            lambda db: [_record(ActionRecord, row) for row in db.execute(query).mappings()]
        )

    async def _own_writes(self, task_id: str) -> None:
        with suppress(StoreError):
            await self.saved(task_id, OWN_WRITES_SECONDS)

    def _read_tasks(self, query: Any) -> asyncio.Future[list[TaskRecord]]:
        return self.database.read(
            lambda db: [self._owned_record(TaskRecord, row) for row in db.execute(query).mappings()]
        )

    def _owned_record(self, kind: type[Owned], row: RowMapping) -> Owned:
        record = _record(kind, row)
        if row["agent"] != self.project.id:
            record.origin[UNCLAIMED] = row["agent"]
        return record

    def _row(self, record: TaskRecord | TimerRecord) -> dict[str, Any]:
        origin = dict(record.origin)
        owner = {"agent": origin.pop(UNCLAIMED, self.project.id), "worker": self.worker}
        return vars(record) | owner | {"caller": self.project.stored_caller(record.caller), "origin": origin}

    def _task_row(self, task: TaskRecord) -> dict[str, Any]:
        """Copy a task into a row, since the task goes on changing while the row is written."""
        lists = {"entries": list(task.entries), "waiting": list(task.waiting)}
        row = self._row(task) | lists | self._blanks(WORDLESS_TASK)
        del row["stored"]
        return row

    def _blanks(self, blanks: dict[str, Any]) -> dict[str, Any]:
        return {} if self._words else blanks


async def latest_actions(database: Database, count: int, names: tuple[str, ...] = ()) -> list[ActionRecord]:
    """Return the end of the audit log, oldest first, for the named projects or for all."""
    query = select(actions).order_by(actions.c.started.desc()).limit(count)
    if names:
        query = query.where(actions.c.task_id.in_(select(tasks.c.id).where(tasks.c.agent.in_(names))))
    rows = await database.read(lambda connection: connection.execute(query).mappings().all())
    return [_record(ActionRecord, row) for row in reversed(rows)]


def _without_cards(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row with the card numbers in its text masked."""
    words, cards = {name: row[name] for name in WITH_WORDS if name in row}, Cards()
    cards.learn(list(words.values()))
    for entry in [*row.get("entries", ()), *row.get("waiting", ())]:
        if entry.get("role") == "user":
            cards.learn_from_turn(entry["content"])
    if cards.known and "entries" in words:
        words["entries"] = [_without_signed_cards(entry, cards) for entry in words["entries"]]
    return row | {name: cards.mask(value) for name, value in words.items()}


def _without_signed_cards(entry: dict[str, Any], cards: Cards) -> dict[str, Any]:
    """Drop a maker's opaque data that has a card number in it. Masked, its signature would be refused."""
    kept = {key: value for key, value in entry.items() if key != "opaque" or cards.mask(value) == value}
    if "tool_calls" in kept:
        kept["tool_calls"] = [_without_signed_cards(call, cards) for call in kept["tool_calls"]]
    return kept


def _subject(task_id: str) -> str:
    return f"task {task_id}"


def _record(kind: type[R], row: RowMapping) -> R:
    values = {"stored": True, **row}
    return kind(**{field.name: values[field.name] for field in fields(kind)})

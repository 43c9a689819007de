"""Deletes all that is stored about a call or a caller, on request or when it expires.

That is journals, reports, files, tasks, timers and audit entries. Callers of one project who have the same id
and different metadata, as two tenants' may, are kept apart.
"""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, func, or_, select, tuple_, update

from voice_server.errors import VoiceServerError
from voice_server.store.batches import batches, run_and_pause
from voice_server.store.database import Database
from voice_server.store.files import Files, delete_marked
from voice_server.store.leases import LEASE_SECONDS, still_beating
from voice_server.store.projects import OWNED, Project, merge_command, possible_former_names
from voice_server.store.pseudonyms import PREFIX
from voice_server.store.records import lasting_metadata, metadata_of
from voice_server.store.schema import actions, calls, events, files, tasks, timers, workers

log = logging.getLogger("voice_server")

LIVE_SECONDS = 15  # a live call is written far more often than this
SWEEP_SECONDS = 2.0  # between each server's looks for files to delete
POLL_SECONDS = 0.25
BATCH_EVENTS = 2000
RowFilters = Mapping[Table, ColumnElement[bool]]  # some rows of each table that a project owns


@dataclass(frozen=True)
class Forgotten:
    """How many rows a deletion removed."""

    calls: int
    others: int  # tasks, timers and files


def rows_about(table: Table, call_id: str | None, callers: Sequence[str]) -> ColumnElement[bool]:
    """Return a filter for the rows of one call, or of a caller who may be stored under several ids."""
    if call_id:
        return (calls.c.id if table is calls else table.c.call_id) == call_id
    if table is calls:
        return calls.c.caller.in_(callers)
    its_call = select(calls.c.id).where(calls.c.id == table.c.call_id, calls.c.agent == table.c.agent)
    return table.c.caller.in_(callers) | its_call.where(calls.c.caller.in_(callers)).exists()


async def forget(
    database: Database,
    data_dir: Path,
    project: Project,
    *,
    call_id: str | None = None,
    callers: Sequence[str] = (),
    metadata: Mapping[str, Any] | None = None,
) -> Forgotten:
    """Delete a call or a caller from one project. If anything is left, raise an error that says what."""
    await Files(database, data_dir, project).list_unlisted_recordings()
    names = project.readable if call_id else (project.id,)  # a call's id is no other project's
    chosen: RowFilters = {
        table: rows_about(table, call_id, callers) & table.c.agent.in_(names) for table in OWNED
    }
    if not call_id:
        chosen = await database.read(partial(of_one_tenant, chosen=chosen, wanted=metadata))
    await _refuse_if_in_use(database, chosen)
    forgotten = await _erase(database, await database.read(partial(_keys_of, chosen)))
    await delete_marked(database, data_dir)
    marked = select(files.c.host, files.c.path).where(chosen[files], files.c.to_delete)
    for _ in range(round(2.5 * SWEEP_SECONDS / POLL_SECONDS)):
        if not (elsewhere := await database.read(lambda connection: connection.execute(marked).all())):
            break
        await asyncio.sleep(POLL_SECONDS)
    await database.purge_log()
    left = [f"{path} on {host}, until a server there can delete it" for host, path in elsewhere]
    left += await database.read(lambda connection: _ambiguous_leftovers(connection, project, callers))
    if left:
        raise VoiceServerError(
            f"Deleted {forgotten.calls} of the calls, but this is left: {'; '.join(left)}."
        )
    return forgotten


async def expire(database: Database, data_dir: Path, seconds: float, project: Project) -> int:
    """Delete a project's old calls, tasks and files, and return the number of calls.

    Pending timers, and tasks that can go on, are kept.
    """
    before = database.now() - seconds
    can_go_on = tasks.c.finished.is_(None) & (tasks.c.status == "working") & (tasks.c.delivery == "pending")
    is_old_task = (tasks.c.finished < before) | (tasks.c.finished.is_(None) & (tasks.c.created < before))
    is_at_work = _is_unfinished() & tasks.c.worker.in_(select(workers.c.id))
    is_old_call = calls.c.seen < before
    of_old_call = select(calls.c.id).where(calls.c.id == files.c.call_id, is_old_call).exists()
    old = {
        calls: is_old_call,
        tasks: is_old_task & ~can_go_on & ~is_at_work,
        # One with no words cannot outlive its process.
        timers: (timers.c.text == "") & timers.c.worker.not_in(select(workers.c.id)),
        files: or_(
            files.c.owner.is_(None) & of_old_call,
            files.c.owner.is_not(None) & (files.c.seen < before),
        ),
    }
    chosen = {table: rows & (table.c.agent == project.id) for table, rows in old.items()}
    erased = await _erase(database, await database.read(partial(_keys_of, chosen)), still=chosen)
    for name in await database.read(lambda connection: possible_former_names(connection, project)):
        log.warning(
            "Retention leaves %r alone. If it is this project's, run: %s",
            name,
            merge_command(name, project.id),
        )
    await delete_marked(database, data_dir)
    if erased.calls or erased.others:
        await database.purge_log()
    return erased.calls


async def _refuse_if_in_use(database: Database, chosen: RowFilters) -> None:
    unended = select(calls.c.id, calls.c.seen).where(calls.c.to_post.is_(None), calls.c.ended.is_(None))
    for call in await still_beating(database, unended.where(chosen[calls]), LIVE_SECONDS):
        raise VoiceServerError(f"The call {call} is live. Nothing was deleted.")
    held = select(tasks.c.id, workers.c.seen).join_from(tasks, workers, tasks.c.worker == workers.c.id)
    for task in await still_beating(database, held.where(chosen[tasks], _is_unfinished()), LEASE_SECONDS):
        raise VoiceServerError(
            f"The task {task} is still at work. Nothing was deleted. "
            f"Wait for it, or cancel it with DELETE /tasks/{task}."
        )


def _is_unfinished() -> ColumnElement[bool]:
    """Return a filter for the tasks that have not ended, or have an action that has not."""
    return tasks.c.finished.is_(None) | tasks.c.id.in_(select(actions.c.task_id).filter_by(outcome="running"))


def _keys_of(chosen: RowFilters, connection: Connection) -> dict[Table, list[str]]:
    return {table: list(connection.scalars(select(_key_of(table)).where(chosen[table]))) for table in chosen}


async def _erase(
    database: Database, keys: Mapping[Table, Sequence[str]], still: RowFilters | None = None
) -> Forgotten:
    """Delete rows a batch at a time, and mark their files. With `still`, one that has changed is spared.

    Calls go last, since the other rows are found through them if this is broken off and done again.
    """

    def erase_some(table: Table, batch: Sequence[str], connection: Connection) -> int | None:
        """Return how many rows have gone, or None if their journals need another transaction."""
        if still:
            rows = select(_key_of(table), still[table]).where(_key_of(table).in_(batch))
            batch = [key for key, is_chosen in connection.execute(rows) if is_chosen]
        these = _key_of(table).in_(batch)
        if table is files:
            return connection.execute(update(files).where(these).values(to_delete=True)).rowcount
        if table is tasks:
            connection.execute(delete(actions).where(actions.c.task_id.in_(batch)))
        if table is calls and _erase_events(batch, connection) == BATCH_EVENTS:
            return None
        return connection.execute(delete(table).where(these)).rowcount

    erased = dict.fromkeys((timers, tasks, files, calls), 0)
    for table in erased:
        for batch in batches(keys[table]):
            while (count := await run_and_pause(database, partial(erase_some, table, batch))) is None:
                pass
            erased[table] += count
    return Forgotten(erased.pop(calls), sum(erased.values()))


def _erase_events(call_ids: Sequence[str], connection: Connection) -> int:
    key = events.c.call_id, events.c.number
    some = select(*key).where(events.c.call_id.in_(call_ids)).limit(BATCH_EVENTS)
    return connection.execute(delete(events).where(tuple_(*key).in_(some))).rowcount


def _ambiguous_leftovers(connection: Connection, project: Project, callers: Sequence[str]) -> list[str]:
    """Describe the rows that may be this caller's, but cannot be told from somebody else's."""
    left = [
        f"rows stored as {name!r}, which may be another application's (to claim them: "
        f"{merge_command(name, project.id)})"
        for name in possible_former_names(connection, project)
        if any(
            connection.scalar(select(table.c.agent).filter_by(agent=name).where(table.c.caller.in_(callers)))
            for table in OWNED
        )
    ]
    # The first is the id as it was given, which needs no key.
    if project.pseudonyms and any(caller.startswith(PREFIX) for caller in callers[1:]):
        foreign = calls.c.caller.startswith(PREFIX) & ~calls.c.caller.startswith(project.pseudonyms.prefix)
        if count := connection.scalar(select(func.count()).where(foreign, calls.c.agent == project.id)):
            left.append(f"any of the {count} calls that were stored under another pseudonym_key")
    return left


def of_one_tenant(connection: Connection, chosen: RowFilters, wanted: Mapping[str, Any] | None) -> RowFilters:
    """Narrow the filters to the rows whose metadata does not contradict `wanted`.

    If `wanted` is None, raise `VoiceServerError` unless all the rows' metadata agrees.
    """
    found = {table: _metadata_by_row(connection, table, rows) for table, rows in chosen.items()}
    if wanted is None:
        _require_one_tenant([own for rows in found.values() for own in rows.values()])
        return chosen
    wanted = lasting_metadata(wanted)
    others = {
        table: [key for key, own in rows.items() if any(own.get(k, v) != v for k, v in wanted.items())]
        for table, rows in found.items()
    }
    narrowed = {table: chosen[table] & _key_of(table).not_in(others[table]) for table in chosen}
    return narrowed | {
        files: narrowed[files] & (files.c.call_id.is_(None) | files.c.call_id.not_in(others[calls]))
    }


def _key_of(table: Table) -> ColumnElement[str]:
    return files.c.path if table is files else table.c.id


def _metadata_by_row(
    connection: Connection, table: Table, rows: ColumnElement[bool]
) -> dict[str, dict[str, Any]]:
    """Return each row's metadata by its key.

    It is extracted in Python, since PostgreSQL refuses to look into JSON that holds a NUL.
    """
    column = calls.c.report if table is calls else files.c.metadata if table is files else table.c.origin
    found = {}
    for key, value in connection.execute(select(_key_of(table), column).where(rows)):
        own = (value or {}).get("metadata", {}) if table is calls else value or {}
        found[key] = lasting_metadata(own) if table in (calls, files) else metadata_of(own)
    return found


def _require_one_tenant(all_metadata: list[dict[str, Any]]) -> None:
    values: dict[str, set[str]] = {}
    for own in all_metadata:
        for key, value in own.items():
            values.setdefault(key, set()).add(json.dumps({key: value}, ensure_ascii=False))
    if choices := [each for seen in values.values() if len(seen) > 1 for each in sorted(seen)[:4]]:
        raise VoiceServerError(
            "That id is stored with different metadata, so it may be several people's. Nothing was done. "
            f"Give the metadata of one, such as {' or '.join(choices[:8])}, or {{}} for all of them."
        )

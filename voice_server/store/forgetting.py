"""Deletes everything about some calls: journals, reports, recordings, tasks, timers and audit entries."""

import asyncio
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Table, delete, or_, select

from voice_server.errors import VoiceServerError
from voice_server.store.database import Database
from voice_server.store.recordings import recording_path
from voice_server.store.schema import actions, calls, events, tasks, timers

LIVE_SECONDS = 15  # a live call is written far more often than this


async def forget(
    database: Database, data_dir: Path, *, call_id: str | None = None, caller: str | None = None
) -> int:
    """Returns how many calls there were. Give one of the two."""
    if bool(call_id) == bool(caller):
        raise VoiceServerError("Name either a call or a caller.")
    chosen = calls.c.id == call_id if call_id else calls.c.caller == caller

    def theirs(table: Table) -> ColumnElement[bool]:
        of_the_calls = table.c.call_id.in_(select(calls.c.id).where(chosen))
        return or_(of_the_calls, table.c.caller == caller) if caller else of_the_calls

    def erase(connection: Connection) -> list[str]:
        live = select(calls.c.id).where(
            chosen, calls.c.to_post.is_(None), calls.c.seen > database.now() - LIVE_SECONDS
        )
        if still_live := connection.scalar(live.where(calls.c.ended.is_(None))):
            raise VoiceServerError(f"The call {still_live} is live. Nothing was deleted.")
        connection.execute(delete(timers).where(theirs(timers)))
        return _erase(connection, chosen, theirs(tasks))

    return await _finish(database, data_dir, await database.run(erase))


async def expire(database: Database, data_dir: Path, seconds: float, agent: str) -> int:
    """Timers that have yet to fire, and tasks still at work, stay."""
    before = database.now() - seconds
    old_calls = (calls.c.agent == agent) & (calls.c.seen < before)
    old_tasks = (tasks.c.agent == agent) & (tasks.c.finished < before)
    erased = await database.run(lambda connection: _erase(connection, old_calls, old_tasks))
    return await _finish(database, data_dir, erased)


def _erase(connection: Connection, of_calls: ColumnElement[bool], of_tasks: ColumnElement[bool]) -> list[str]:
    call_ids = list(connection.scalars(select(calls.c.id).where(of_calls)))
    connection.execute(delete(actions).where(actions.c.task_id.in_(select(tasks.c.id).where(of_tasks))))
    connection.execute(delete(tasks).where(of_tasks))
    connection.execute(delete(events).where(events.c.call_id.in_(select(calls.c.id).where(of_calls))))
    connection.execute(delete(calls).where(of_calls))
    return call_ids


async def _finish(database: Database, data_dir: Path, call_ids: list[str]) -> int:
    for call_id in call_ids:
        await asyncio.to_thread(recording_path(data_dir, call_id).unlink, missing_ok=True)
    await database.purge_log()
    return len(call_ids)

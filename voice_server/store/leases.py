"""Tells a live process from a dead one by whether its heartbeat changes, since the wall clock may jump."""

import asyncio
from functools import partial

from sqlalchemy import Connection, Select, delete, insert, select, update

from voice_server.store.database import START_PATIENCE, Database
from voice_server.store.schema import workers

HEARTBEAT_SECONDS = 2.0
MOST_MISSED = 4  # heartbeats; then a process is taken for dead
LEASE_SECONDS = MOST_MISSED * HEARTBEAT_SECONDS
MISSED_WHEN_OLD = 2  # are enough if, by the wall clock too, its lease has run out
WATCH_ROUNDS, ROUND_SECONDS = 6, HEARTBEAT_SECONDS / 4


class Lease:
    """One process's hold on its tasks and timers.

    It counts another's missed heartbeats only between successful ones of its own. So a time in which nobody
    could write, or in which this process was suspended, counts against nobody.
    """

    def __init__(self, database: Database, worker: str) -> None:
        self._database, self._worker = database, worker
        self._others: dict[str, tuple[float, int]] = {}  # each one's last heartbeat, and those missed since

    async def renew(self) -> None:
        """Write a heartbeat, and end the leases of dead processes. Call it every `HEARTBEAT_SECONDS`."""
        before, self._others = self._others, {}

        def write(connection: Connection) -> dict[str, tuple[float, int]]:
            now, others = self._database.now(), {}
            if not connection.execute(update(workers).filter_by(id=self._worker).values(seen=now)).rowcount:
                connection.execute(insert(workers).values(id=self._worker, seen=now))
            for name, seen in connection.execute(select(workers).where(workers.c.id != self._worker)).all():
                last, missed = before.get(name, (None, 0))
                others[name] = seen, (missed := missed + 1 if seen == last else 0)
                if missed >= (MISSED_WHEN_OLD if now - seen > LEASE_SECONDS else MOST_MISSED):
                    connection.execute(delete(workers).filter_by(id=name, seen=seen))
            return others

        self._others = await self._database.run(write)

    async def release(self) -> None:
        """Give up the lease, so that the next process need not wait for it to run out.

        It is kept if writes are still waiting, since they land only while the tasks are this process's.
        """
        if await self._database.flush():
            await self._database.run(lambda db: db.execute(delete(workers).filter_by(id=self._worker)))


async def still_beating(database: Database, heartbeats: Select[str, float], recent: float) -> list[str]:
    """Return some of the keys that are alive, or none if none is, given a query for keys and heartbeats.

    A heartbeat counts if it is within `recent` seconds of now, or else if it changes while it is watched.
    Each round of the watch takes the write lock, so a time in which nobody could write counts against nobody.
    """

    def read(query: Select[str, float], connection: Connection) -> dict[str, float]:
        return {row[0]: row[1] for row in connection.execute(query)}

    if not (first := await database.read(partial(read, heartbeats))):
        return []
    if fresh := [key for key, seen in first.items() if abs(database.now() - seen) < recent]:
        return fresh
    for number in range(WATCH_ROUNDS + 1):
        await asyncio.sleep(ROUND_SECONDS if number else 0)
        latest = await database.run(partial(read, heartbeats.with_for_update()), patience=START_PATIENCE)
        if changed := [key for key, seen in latest.items() if seen != first.get(key)]:
            return changed
    return []

"""Does long work on the database as many short transactions, so that other writers get in between."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import TypeVar

from voice_server.store.connecting import BUSY_SECONDS
from voice_server.store.database import START_PATIENCE, Database
from voice_server.store.lane import Work

T = TypeVar("T")
BATCH_ROWS = 100
LONGEST_PAUSE_SECONDS = 1.0


def batches(keys: Sequence[T]) -> Iterator[Sequence[T]]:
    return (keys[start : start + BATCH_ROWS] for start in range(0, len(keys), BATCH_ROWS))


async def run_and_pause(database: Database, work: Work[T]) -> T:
    """Run a transaction, then leave the lock free for as long again. SQLite has no queue for it."""
    began = database.elapsed()
    result = await database.run(work, patience=START_PATIENCE)
    await asyncio.sleep(min(max(database.elapsed() - began, BUSY_SECONDS), LONGEST_PAUSE_SECONDS))
    return result

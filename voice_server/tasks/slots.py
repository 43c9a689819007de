"""Limits the work that no caller's turn has started: timers', adopted and posted tasks, and sub-tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from voice_server.tasks.task import Task


class Slots:
    """Lets a number of tasks work at once: for each live call, for each parent, and for nobody.

    The others wait in the order that they came.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._by_owner = WeakValueDictionary[str | None, asyncio.Semaphore]()

    @asynccontextmanager
    async def taken_by(self, task: Task) -> AsyncIterator[None]:
        """Wait for a slot, and hold it within the block. A task that is cancelled needs none to end."""
        owner = task.parent.id if task.parent else task.audience.call_id
        slots = self._by_owner.setdefault(owner, asyncio.Semaphore(self._most))
        taking, cancelled = asyncio.create_task(slots.acquire()), asyncio.create_task(task.cancelled.wait())
        try:
            await asyncio.wait([taking, cancelled], return_when=asyncio.FIRST_COMPLETED)
            yield
        finally:
            cancelled.cancel()
            if not taking.cancel() and not taking.cancelled():
                slots.release()

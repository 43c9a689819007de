"""A place for one task, where a new one replaces the old."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Slot:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._task: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        self.cancel()
        self._task = self._group.create_task(job)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None

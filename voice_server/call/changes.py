"""Follows the author's changes to what the model is asked, so that no reply is made without one."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from voice_server.jobs import Jobs
from voice_server.journal import authoring, events

T = TypeVar("T")


class Changes:
    """Counts the changes that have been made, and holds those that take a moment, such as a new voice."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._under_way: set[asyncio.Task[Any]] = set()
        self.count = 0  # a reply that was begun at another count is stale

    def start(self, change: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._under_way.add(task := self._jobs.start(change))
        task.add_done_callback(self._forget)
        return task

    async def until_made(self) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way)

    def read(self, event: events.Event) -> None:
        self.count += isinstance(
            event,
            authoring.NoteAdded
            | authoring.ReplyRequested
            | authoring.TurnRewritten
            | authoring.ImageReceived
            | events.HandedOver,
        )

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._under_way.discard(task)
        self.count += 1

"""Keeps cancelled tasks from leaving reference cycles, by which a call would wait for the collector."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def forget_cancellation(task: asyncio.Task[Any]) -> None:
    """Take a cancelled task's exception from it, whose traceback holds the variables of its coroutines."""
    if task.cancelled():
        with suppress(asyncio.CancelledError):
            task.result()


class TaskGroup(asyncio.TaskGroup):
    """The task group to use within a call. Before Python 3.12.8, asyncio's keeps its task and exception."""

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:  # type: ignore[override]
        task = super().create_task(coro, **options)
        task.add_done_callback(forget_cancellation)
        return task

    async def __aexit__(self, *raised: Any) -> None:
        try:
            await super().__aexit__(*raised)
        except BaseException as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                error.__traceback__.tb_next.tb_frame.clear()
            raise
        finally:
            self._parent_task = None
            del raised

"""Timers: on disk from when they are set until they have become a task."""

import asyncio
import logging
from collections.abc import Callable

from voice_server.errors import StoreError
from voice_server.languages import language_of
from voice_server.reasoning.task import Task
from voice_server.reasoning.trajectory import event
from voice_server.store.ledger import Ledger
from voice_server.store.records import TaskRecord, TimerRecord
from voice_server.tools.tool import ToolError

log = logging.getLogger("voice_server")
MOST_TIMERS = 20  # for one caller
LOOK_EVERY_SECONDS = 30  # the wall clock may jump, as when a laptop wakes
RETRY_SECONDS = 5


class Timers:
    def __init__(self, ledger: Ledger, on_fired: Callable[[TaskRecord], None]) -> None:
        self._ledger, self._on_fired = ledger, on_fired
        self._waiting: dict[asyncio.Task[None], TimerRecord] = {}

    async def set(self, task: Task, seconds: float, text: str, *, wakes_reasoner: bool) -> None:
        if len(self._of(task)) >= MOST_TIMERS:
            raise ToolError(f"There are already {MOST_TIMERS} timers.")
        record = task.record
        timer = TimerRecord(
            self._ledger.now() + seconds,
            text,
            wakes_reasoner,
            record.caller,
            record.call_id,
            origin=record.origin,
        )
        stored = self._ledger.add_timer(timer)
        self.watch(timer)  # first, so that it cannot be on disk and unwatched; unstored, it never fires
        await stored

    async def cancel(self, task: Task) -> list[str]:
        texts = []
        for waiting, timer in self._of(task).items():
            if await self._ledger.end_timer(timer):
                waiting.cancel()
                texts.append(timer.text)
        return texts

    def watch(self, timer: TimerRecord) -> None:
        self._waiting[waiting := asyncio.create_task(self._ring(timer))] = timer
        waiting.add_done_callback(self._waiting.pop)

    async def aclose(self) -> None:
        for waiting in self._waiting:
            waiting.cancel()
        await asyncio.gather(*self._waiting, return_exceptions=True)

    def _of(self, task: Task) -> dict[asyncio.Task[None], TimerRecord]:
        return {key: timer for key, timer in self._waiting.items() if _owner(timer) == _owner(task.record)}

    async def _ring(self, timer: TimerRecord) -> None:
        while (left := timer.due - self._ledger.now()) > 0.001:
            await asyncio.sleep(min(left, LOOK_EVERY_SECONDS))
        task = TaskRecord(
            timer.text, timer.caller, timer.call_id, created=self._ledger.now(), origin=timer.origin
        )
        if timer.wakes_reasoner:
            task.entries.append(event(timer.text))
        else:
            task.status, task.finished = "done", task.created
            task.result = language_of(timer.origin.get("language")).phrase("reminder", text=timer.text)
        while True:
            try:
                if await self._ledger.end_timer(timer, task):
                    self._on_fired(task)
                return
            except StoreError as error:
                log.warning("A timer is late. %s", error)
                await asyncio.sleep(RETRY_SECONDS)


def _owner(record: TaskRecord | TimerRecord) -> tuple[str | None, str]:
    return record.caller or record.call_id, record.origin.get("scope", "")

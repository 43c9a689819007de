"""Timers, which survive a restart and become a task when they fire."""

import asyncio
import logging
from collections.abc import Callable

from voice_server.errors import StoreError
from voice_server.languages import language_of
from voice_server.store.faults import Rejected
from voice_server.store.ledger import Ledger
from voice_server.store.records import TaskRecord, TimerRecord
from voice_server.tasks.ownership import belongs_to, caller_key
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import event
from voice_server.tools.tool import ToolError

log = logging.getLogger("voice_server")
MOST_TIMERS = 20  # for one caller
LOOK_EVERY_SECONDS = 30  # the event loop's clock stands still while a laptop sleeps
RETRY_SECONDS = 1


class Timers:
    """The pending timers of this process.

    Args:
        on_fired: Is given the stored task that each becomes.
        fired: Returns those of them that are not over. They count against their owner's limit, or timers
            that set timers would multiply.
    """

    def __init__(
        self, ledger: Ledger, on_fired: Callable[[TaskRecord], None], fired: Callable[[], list[TaskRecord]]
    ) -> None:
        self._ledger, self._on_fired, self._fired = ledger, on_fired, fired
        self._waiting: dict[asyncio.Task[None], TimerRecord] = {}
        self._firing = asyncio.Lock()  # one at a time, so that other writes get in between

    async def set(self, task: Task, seconds: float, text: str, *, wakes_reasoner: bool) -> None:
        """Store a timer. Its text is a request to the reasoner if it wakes that, and else a reminder."""
        record = task.record
        others: list[TimerRecord | TaskRecord] = [*self._waiting.values(), *self._fired()]
        if sum(_same_owner(each, record) for each in others if each is not record) >= MOST_TIMERS:
            raise ToolError(f"There are already {MOST_TIMERS} timers.")
        timer = TimerRecord(
            self._ledger.now() + seconds,
            text,
            wakes_reasoner,
            record.caller,
            record.call_id,
            origin=record.origin,
        )
        stored = self._ledger.add_timer(timer)
        waiting = self.watch(timer)  # first, so that it cannot be on disk and unwatched
        try:
            await stored
        except StoreError as error:
            waiting.cancel()
            log.warning("A timer was refused. %s", error)
            raise ToolError("The timer was not set, since it could not be stored.") from None

    async def cancel(self, task: Task) -> list[str]:
        """Cancel the timers of the task's caller, and return their texts."""
        texts = []
        for waiting, timer in self._timers_of(task).items():
            if await self._ledger.end_timer(timer):
                waiting.cancel()
                texts.append(timer.text)
        return texts

    def watch(self, timer: TimerRecord) -> asyncio.Task[None]:
        """Start waiting for a stored timer. From here on, no change to the wall clock moves it."""
        due = self._ledger.database.elapsed() + timer.due - self._ledger.now()
        self._waiting[waiting := asyncio.create_task(self._fire_when_due(timer, due))] = timer
        waiting.add_done_callback(self._waiting.pop)
        return waiting

    async def aclose(self) -> None:
        for waiting in self._waiting:
            waiting.cancel()
        await asyncio.gather(*self._waiting, return_exceptions=True)

    def _timers_of(self, task: Task) -> dict[asyncio.Task[None], TimerRecord]:
        """Return the timers of the task's call, and of its caller's other calls if the caller is proved."""
        own = task.record
        return {
            waiting: timer
            for waiting, timer in self._waiting.items()
            if belongs_to(timer, own.caller, own.origin)
            or (
                timer.call_id == own.call_id and (own.call_id or (not own.caller and _same_owner(timer, own)))
            )
        }

    async def _fire_when_due(self, timer: TimerRecord, due: float) -> None:
        while (left := due - self._ledger.database.elapsed()) > 0.001:
            await asyncio.sleep(min(left, LOOK_EVERY_SECONDS))
        async with self._firing:
            try:
                await self._fire(timer)
            except Exception as error:
                log.error("The timer %s cannot fire: %r", timer.id, error)

    async def _fire(self, timer: TimerRecord) -> None:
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
                    task.stored = True
                    self._on_fired(task)
                return
            except Rejected:
                raise
            except StoreError:  # the database logs it
                await asyncio.sleep(RETRY_SECONDS)


def _same_owner(timer: TimerRecord | TaskRecord, task: TaskRecord) -> bool:
    """Return whether a timer and a task have one owner, whether or not the caller is proved."""
    owner = task.caller or task.call_id or ""
    if owner != (timer.caller or timer.call_id or ""):  # cheap, and this is asked of every timer
        return False
    return caller_key(owner, timer.origin) == caller_key(owner, task.origin)

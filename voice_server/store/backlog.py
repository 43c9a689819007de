"""Keeps writes in memory, and tries them again until they land."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

from voice_server.errors import StoreError
from voice_server.store.faults import Rejected

W = TypeVar("W")
log = logging.getLogger("voice_server")
RETRY_SECONDS = 0.5
LAST_TRY_SECONDS = 3.0
OVERHEAD_BYTES = 2000  # of a write, beside its data
MOST_NAMED = 20  # subjects in one line of the log


@dataclass
class _Write(Generic[W]):
    name: str
    work: W
    size: int
    is_under_way: bool = False
    waiters: list[asyncio.Future[None]] = field(default_factory=list)


class Backlog(Generic[W]):
    """The writes that have not landed yet.

    Those of one subject, such as a call or a task, land in order, and a subject that fails holds up no other.
    While writes fail, only one is tried at a time, so the cost does not grow with their number.

    Args:
        attempt: Tries a write once. One that raises `Rejected`, or anything but a `StoreError` or an
            `OSError`, is given up.
        most_bytes: Past this, a further write is given up at once.
    """

    def __init__(self, attempt: Callable[[W], asyncio.Future[None]], most_bytes: int) -> None:
        self._attempt, self._most_bytes = attempt, most_bytes
        self._writes: dict[str, list[_Write[W]]] = {}
        self._stalled: dict[str, None] = {}  # the subjects that wait for another try, longest first
        self._retry: asyncio.TimerHandle | None = None
        self._bytes, self._cause = 0, "It has not answered."
        self._is_closed, self._last_lost = False, ""

    @property
    def is_crowded(self) -> bool:
        """Whether to take on nothing new, so that there is room for what has been acknowledged."""
        return self._bytes > self._most_bytes / 2

    @property
    def is_stalled(self) -> bool:
        """Whether a write has failed, and is being tried again."""
        return self._retry is not None

    def __contains__(self, subject: str) -> bool:
        return subject in self._writes

    def add(self, subject: str, name: str, work: W, size: int, wait: float | None) -> asyncio.Future[None]:
        """Queue a write, in the place of a waiting one of the same subject and name. See `Database.write`."""
        queue, size = self._writes.get(subject, []), size + OVERHEAD_BYTES
        write = next((each for each in reversed(queue) if each.name == name), None)
        if write and not write.is_under_way:
            self._bytes += size - write.size
            write.work, write.size = work, size
            return self._waiter(write, wait)
        if self._is_closed or self._bytes + size > self._most_bytes:
            return failed(self.note_loss(subject))
        self._bytes += size
        queue.append(write := _Write(name, work, size))
        waiter = self._waiter(write, wait)
        if subject not in self._writes:
            self._writes[subject] = queue
            self._try(subject)
        return waiter

    def landed(self, subject: str, wait: float, name: str | None = None) -> asyncio.Future[None]:
        """Wait for a subject's last write, or its last of a name, for `wait` seconds at most."""
        if writes := [each for each in self._writes.get(subject, ()) if name in (None, each.name)]:
            return self._waiter(writes[-1], wait)
        (nothing := _quiet_future()).set_result(None)
        return nothing

    def note_loss(self, subject: str) -> StoreError:
        """Log that there is no room for a subject's write, and return that as an error."""
        why = "The store is closed." if self._is_closed else f"Too much waits to be written. {self._cause}"
        if subject != self._last_lost:
            log.error("A write of %s is lost. %s", subject, why)
        self._last_lost = subject
        return StoreError(why)

    async def flush(self, seconds: float = LAST_TRY_SECONDS) -> bool:
        """Wait for as long as writes keep landing, and return whether all have.

        It gives up when `seconds` have passed in which none did.
        """
        while self._writes:
            heads = [self._waiter(queue[0], None) for queue in self._writes.values()]
            landed, waiting = await asyncio.wait(heads, timeout=seconds)
            for head in waiting:
                head.cancel()
            if not landed:
                return False
        return True

    async def aclose(self) -> None:
        """Give the writes a last try, and log those that are lost."""
        try:
            await self.flush()
        finally:
            self._is_closed = True
            if self._retry:
                self._retry.cancel()
            if lost := len(self._writes):
                named = ", ".join(islice(self._writes, MOST_NAMED))
                named += f" and {lost - MOST_NAMED} more" if lost > MOST_NAMED else ""
                log.error("Stopping with writes that never landed, of: %s. %s", named, self._cause)
            for queue in self._writes.values():
                for write in queue:
                    _settle(write.waiters, StoreError(self._cause))

    def _waiter(self, write: _Write[W], wait: float | None) -> asyncio.Future[None]:
        waiter = _quiet_future()
        write.waiters = [*(each for each in write.waiters if not each.done()), waiter]
        if wait is not None:
            timer = waiter.get_loop().call_later(wait, lambda: _settle([waiter], StoreError(self._cause)))
            waiter.add_done_callback(lambda _: timer.cancel())
        return waiter

    def _try(self, subject: str, *, is_retry: bool = False) -> None:
        (write := self._writes[subject][0]).is_under_way = True
        # A fresh context, so that the log does not put one call's write down to another.
        self._attempt(write.work).add_done_callback(
            partial(self._tried, subject, is_retry), context=contextvars.Context()
        )

    def _tried(self, subject: str, is_retry: bool, attempt: asyncio.Future[None]) -> None:
        if attempt.cancelled():
            return
        queue, error = self._writes[subject], attempt.exception()
        if self._is_closed:
            return
        if is_retry:
            self._retry = None
        if isinstance(error, StoreError | OSError) and not isinstance(error, Rejected):
            self._cause, self._stalled[subject], queue[0].is_under_way = str(error), None, False
            self._retry = self._retry or attempt.get_loop().call_later(RETRY_SECONDS, self._retry_next)
            return
        self._bytes -= (write := queue.pop(0)).size
        if error:
            log.error("A write of %s (%s) is given up. %s", subject, write.name, error)
            error = error if isinstance(error, StoreError) else Rejected(f"It cannot be stored: {error}")
        _settle(write.waiters, error)
        if queue:
            self._try(subject)
        else:
            del self._writes[subject]
        if is_retry and self._stalled:
            self._retry = attempt.get_loop().call_later(0, self._retry_next)

    def _retry_next(self) -> None:
        del self._stalled[subject := next(iter(self._stalled))]
        self._try(subject, is_retry=True)


def failed(error: StoreError) -> asyncio.Future[None]:
    """Return the result of a write that has been refused."""
    (result := _quiet_future()).set_exception(error)
    return result


def _quiet_future() -> asyncio.Future[None]:
    """Return a future whose failure need not be read."""
    future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    future.add_done_callback(lambda _: future.cancelled() or future.exception())
    return future


def _settle(waiters: list[asyncio.Future[None]], error: BaseException | None) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_exception(error) if error else waiter.set_result(None)

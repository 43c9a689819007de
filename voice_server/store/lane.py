"""A thread for transactions, with a bound on how many wait for it and for how long."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlalchemy import Connection

from voice_server.store.faults import DatabaseBusy

T = TypeVar("T")
Work = Callable[[Connection], T]
MOST_WAITING = 2000


class Lane:
    """Runs transactions one at a time, off the event loop."""

    def __init__(self, thread: ThreadPoolExecutor) -> None:
        self.thread, self._waiting = thread, 0
        self._is_locked_out = False
        self.last_done: threading.Event | None = None  # set when all that has been queued so far is over

    def submit(self, transact: Callable[[Work[T]], T], work: Work[T], patience: float) -> asyncio.Future[T]:
        """Queue `work`. If it has not begun within `patience` seconds, the result fails and it never will."""
        loop = asyncio.get_running_loop()
        result: asyncio.Future[T] = loop.create_future()
        if self._waiting >= MOST_WAITING:
            result.set_exception(DatabaseBusy(f"The database is busy: {MOST_WAITING} transactions wait"))
            return result
        # Whichever takes it first decides: the thread by beginning, or the loop by giving up.
        decided, deadline = threading.Lock(), time.monotonic() + patience

        def begin(connection: Connection) -> T:
            if not decided.acquire(blocking=False):
                raise self._too_late(patience)
            return work(connection)

        def wait_for_lock() -> T:
            while not decided.locked() and time.monotonic() < deadline:
                try:
                    value, self._is_locked_out = transact(begin), False
                    return value
                except DatabaseBusy:
                    if decided.locked():
                        raise
                    self._is_locked_out = True
            raise self._too_late(patience)

        def run() -> T:
            try:
                return wait_for_lock()
            finally:
                done.set()

        def give_up() -> None:
            if decided.acquire(blocking=False):
                result.set_exception(self._too_late(patience))

        def finish(ran: asyncio.Future[T]) -> None:
            self._waiting -= 1
            timer.cancel()
            error = ran.exception()
            if not result.done():
                result.set_exception(error) if error else result.set_result(ran.result())

        self._waiting += 1
        done = self.last_done = threading.Event()
        timer = loop.call_later(patience, give_up)
        loop.run_in_executor(self.thread, run).add_done_callback(finish)
        return result

    def _too_late(self, patience: float) -> DatabaseBusy:
        what = "it has been locked" if self._is_locked_out else "it has not answered"
        return DatabaseBusy(f"The database is busy: {what} for {patience:g} s")

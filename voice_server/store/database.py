"""Opens the database, and runs its transactions off the event loop."""

import asyncio
import json
import logging
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, delete, event, insert
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from voice_server.errors import StoreError, VoiceServerError
from voice_server.settings import Settings
from voice_server.store.backlog import Backlog
from voice_server.store.connecting import FILE, engine_for, migrate
from voice_server.store.faults import (
    DatabaseBusy,
    DatabaseUnreachable,
    Health,
    Rejected,
    cause_of,
    store_error,
)
from voice_server.store.lane import Lane, Work
from voice_server.store.schema import claims

__all__ = ["FILE", "PATIENCE", "START_PATIENCE", "Database", "open_database", "open_existing"]

T = TypeVar("T")
log = logging.getLogger("voice_server")
PATIENCE = 2.0  # seconds for a transaction to begin, while a caller or a request may be waiting
START_PATIENCE = 10.0  # and for a command, or a server that is starting
OWN_WRITES_SECONDS = 0.5  # that a read waits for this process's earlier writes
RECONNECT_SECONDS = 2.0
MOST_UNWRITTEN_BYTES = 256 * 2**20
PROBE_BYTES = 64 * 1024  # a smaller row may fit in a gap of a database whose disk is still full
PURGE_TRIES, PURGE_PAUSE_SECONDS = 40, 0.2


class Database:
    """An open database. Its writes run one at a time in one thread, and its reads in another.

    Args:
        now: Gives the seconds since 1970, which may jump.
        elapsed: Gives the seconds on a clock that never jumps.
    """

    def __init__(
        self,
        engine: Engine,
        writer: Lane,
        reader: Lane,
        now: Callable[[], float],
        elapsed: Callable[[], float],
    ) -> None:
        self._engine, self._writer, self._reader = engine, writer, reader
        self.now, self.elapsed, self.patience = now, elapsed, PATIENCE
        self.health = Health()
        self.backlog = Backlog[Work[Any]](self.run, MOST_UNWRITTEN_BYTES)
        self._migrated = False
        event.listen(engine, "after_cursor_execute", _note_insert)
        self._for_reads = engine.execution_options(only_reads=True)
        self._setup_jobs: list[Work[None]] = []
        self._unreachable: tuple[float, str] | None = None  # when it was last found to be, and why
        self._check: asyncio.TimerHandle | None = None
        self._purges: set[asyncio.Task[None]] = set()
        self._is_closed = False

    @property
    def failing(self) -> bool:
        return self.health.failing

    def read(self, work: Work[T]) -> asyncio.Future[T]:
        """Run `work`, which changes nothing, as one transaction. It needs no lock.

        It sees the transactions that were queued before it, unless they are slow or the store is failing.
        """
        earlier = None if self.failing else self._writer.last_done
        deadline = time.monotonic() + OWN_WRITES_SECONDS

        def transact(work: Work[T]) -> T:
            if earlier:
                earlier.wait(max(deadline - time.monotonic(), 0))
            return self._transact_on(self._for_reads, work)

        return self._watched(self._reader.submit(transact, work, self.patience))

    def run(self, work: Work[T], *, patience: float | None = None) -> asyncio.Future[T]:
        """Try `work` once, as one transaction. It runs in its turn, whether or not the result is awaited.

        If it cannot begin within `patience` seconds, the result is a `StoreError` and it is never run.
        """
        inserted: list[bool] = []

        def noting_inserts(connection: Connection) -> T:
            return work(connection.execution_options(inserted=inserted))

        def note_success(done: asyncio.Future[T]) -> None:
            if not done.exception():
                self.health.note_write(added_rows=any(inserted))

        done = self._writer.submit(self._transact, noting_inserts, patience or self.patience)
        done.add_done_callback(note_success)
        return self._watched(done)

    def write(
        self, subject: str, name: str, work: Work[Any], *, size: int = 0, wait: float | None = None
    ) -> asyncio.Future[None]:
        """Try `work` until it lands. It may land twice, if the answer to a commit is lost.

        The result need not be awaited. It is a `StoreError` if the write is given up, or after `wait`
        seconds, in which case the tries go on.

        Args:
            subject: What it is about, as the log names that. One subject's writes land in order.
            name: It replaces a write of the same subject and name that is still waiting.
            size: About how many bytes it keeps in memory.
        """
        return self.backlog.add(subject, name, work, size, wait)

    async def flush(self) -> bool:
        """Wait for the writes that are being tried, and return False if they are not landing."""
        return await self.backlog.flush()

    def before_next(self, work: Work[None]) -> None:
        """Run `work` ahead of each write, until it has succeeded once."""
        self._setup_jobs.append(work)

    def purge_log(self) -> asyncio.Future[None]:
        """Empty SQLite's write-ahead log, which still holds what was deleted. It need not be awaited."""
        self._purges.add(purge := asyncio.create_task(self._purge_log()))
        purge.add_done_callback(self._purges.discard)
        return purge

    async def _purge_log(self) -> None:
        def purge() -> bool:
            with suppress(sqlite3.Error, SQLAlchemyError), closing(self._engine.raw_connection()) as raw:
                (cursor := raw.cursor()).execute("PRAGMA wal_checkpoint(TRUNCATE)")
                return not cursor.fetchall()[0][0]
            return False

        if self._engine.dialect.name != "sqlite":
            return
        for _ in range(PURGE_TRIES):  # each is brief, so that a long read elsewhere holds up no write here
            if await asyncio.get_running_loop().run_in_executor(self._writer.thread, purge):
                return
            if self._is_closed:
                break
            await asyncio.sleep(PURGE_PAUSE_SECONDS)
        log.warning("The database is in use, so its write-ahead log may still hold what was deleted.")

    async def open(self, place: str, *, may_be_absent: bool) -> None:
        """Connect and migrate, for however long a migration takes."""

        def connect() -> None:
            deadline = time.monotonic() + START_PATIENCE
            while True:
                try:
                    return self._transact_on(self._for_reads, lambda connection: None)
                except DatabaseBusy:
                    if time.monotonic() > deadline:
                        raise

        try:
            await asyncio.get_running_loop().run_in_executor(self._writer.thread, connect)
        except StoreError as error:
            if not (may_be_absent and isinstance(error, DatabaseUnreachable | DatabaseBusy)):
                raise StoreError(f"Cannot open the database {place}. {error}") from None
            log.warning("Calls are taken, and nothing is stored until this is mended. %s", error)
            self._check_again()

    async def aclose(self) -> None:
        try:
            await self.backlog.aclose()
        finally:
            self._is_closed = True
            if self._check:
                self._check.cancel()
            await asyncio.gather(*self._purges, return_exceptions=True)
            await asyncio.get_running_loop().run_in_executor(self._writer.thread, self._engine.dispose)

    def _watched(self, done: asyncio.Future[T]) -> asyncio.Future[T]:
        """Note a failure. Return a future that can be cancelled or ignored with no effect on the work."""

        def note(_: object) -> None:
            if isinstance(error := done.exception(), StoreError):
                self.health.note_failure(error)
                if not isinstance(error, Rejected):
                    self._check_later()

        done.add_done_callback(note)
        result = asyncio.shield(done)
        result.add_done_callback(lambda _: result.cancelled() or result.exception())
        return result

    def _check_later(self) -> None:
        if not (self._check or self._is_closed):
            self._check = asyncio.get_running_loop().call_later(RECONNECT_SECONDS, self._check_again)

    def _check_again(self) -> None:
        """Try a write, so that a server with nothing to write learns that the fault is over."""
        self._check = None
        if self.backlog.is_stalled:
            self._check_later()
        else:
            self.run(_probe)

    def _transact(self, work: Work[T]) -> T:
        try:
            while self._setup_jobs:
                self._transact_on(self._engine, self._setup_jobs[0])
                del self._setup_jobs[0]
        except VoiceServerError as error:
            if isinstance(error, DatabaseBusy):  # a full disk may still take other writes
                raise
        return self._transact_on(self._engine, work)

    def _transact_on(self, engine: Engine, work: Work[T]) -> T:
        try:
            with self._connect(engine) as connection, connection.begin():
                if engine.dialect.name == "postgresql":
                    milliseconds = round(1000 * self.patience / 2)  # it may have waited for its turn too
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = {milliseconds}")
                return work(connection)
        except (SQLAlchemyError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise store_error(error) from None

    def _connect(self, engine: Engine) -> Connection:
        """Return a connection. After a failure, fail at once for a while, so that no time-outs queue up."""
        failed = self._unreachable
        if not failed or time.monotonic() - failed[0] > RECONNECT_SECONDS:
            try:
                if not self._migrated:
                    migrate(self._engine)
                    self._migrated = True
                connection, self._unreachable = engine.connect(), None
                return connection
            except OperationalError as error:
                if isinstance(store_error(error), DatabaseBusy):
                    raise
                failed = self._unreachable = time.monotonic(), cause_of(error)
        raise DatabaseUnreachable(f"The database cannot be used: {failed[1]}")


def _probe(connection: Connection) -> None:
    """Add a row and remove it again, which takes both the lock and some room."""
    name, filler = secrets.token_hex(), secrets.token_hex(PROBE_BYTES // 2)
    connection.execute(insert(claims), {"name": name, "value": filler, "until": 0})
    connection.execute(delete(claims).filter_by(name=name))


def _note_insert(connection: Connection, *arguments: Any) -> None:
    *_, context, _ = arguments
    if context.isinsert:
        connection.get_execution_options().get("inserted", []).append(True)


def _seconds_since_boot() -> float:
    """Read a clock that cannot be set, and that goes on while a laptop sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic()


@asynccontextmanager
async def open_database(
    settings: Settings | None, *, may_be_absent: bool = False, patience: float = PATIENCE
) -> AsyncIterator[Database]:
    """Open and migrate the database. With `may_be_absent`, one that is unreachable is only logged.

    Without settings it is in memory, and tells the time by the event loop, which may be virtual.
    """
    loop = asyncio.get_running_loop()
    offset = time.time() - loop.time()
    place = settings.data_dir / FILE if settings and not settings.database_url else "at database_url"
    with ThreadPoolExecutor(1, "store") as writing, ThreadPoolExecutor(1, "store reads") as reading:
        try:
            engine = await loop.run_in_executor(writing, engine_for, settings)
        except (OSError, ValueError, SQLAlchemyError, StoreError) as error:
            raise StoreError(f"Cannot open the database {place}: {cause_of(error)}") from None
        writer = Lane(writing)
        if settings:
            database = Database(engine, writer, Lane(reading), time.time, _seconds_since_boot)
        else:  # it has one connection
            database = Database(engine, writer, writer, lambda: offset + loop.time(), loop.time)
        database.patience = patience
        try:
            await database.open(str(place), may_be_absent=may_be_absent)
            yield database
        finally:
            await database.aclose()


def open_existing(settings: Settings) -> AbstractAsyncContextManager[Database]:
    """Open the database only if it exists, so that a command does not create a mistyped folder."""
    if not settings.database_url and not (settings.data_dir / FILE).is_file():
        raise StoreError(f"Nothing is stored in {settings.data_dir}. Check --data-dir.")
    return open_database(settings, patience=START_PATIENCE)

"""Opens and migrates the database, and runs its transactions in a thread of their own."""

import asyncio
import logging
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError

from voice_server.errors import StoreError, VoiceServerError
from voice_server.settings import Settings
from voice_server.store.schema import FORMAT_VERSION

T = TypeVar("T")
log = logging.getLogger("voice_server")
FILE = "voice-server.db"
RECONNECT_SECONDS = 2.0
POSTGRES_TIMEOUTS: dict[str, Any] = {"connect_timeout": "3", "tcp_user_timeout": "10000"}
_ALEMBIC = threading.Lock()  # it keeps its connection in a global, so two stores cannot migrate at once


class Database:
    """An open database, whose transactions run one at a time off the event loop."""

    def __init__(self, engine: Engine, thread: ThreadPoolExecutor, now: Callable[[], float]) -> None:
        self._engine, self._thread = engine, thread
        self.now = now  # seconds since 1970
        self.failing = False  # the last write did, or it cannot be reached
        self._migrated = self._wrote = False
        event.listen(engine, "after_cursor_execute", self._note_write)
        self._setup_jobs: list[Callable[[Connection], None]] = []
        self._unreachable: tuple[float, str] | None = None  # when it was last found to be, and why

    def run(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        """Queue `work` as one transaction. It runs in its turn, whether or not the result is awaited."""
        done = asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)
        done.add_done_callback(lambda _: done.cancelled() or done.exception())
        return asyncio.shield(done)

    def read(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        """Queue `work`, which changes nothing, as one transaction."""
        return self.run(work)

    def before_next(self, work: Callable[[Connection], None]) -> None:
        """Run `work` ahead of each transaction, until it has succeeded once."""
        self._setup_jobs.append(work)

    async def purge_log(self) -> None:
        """Empty SQLite's write-ahead log, which still holds what has been deleted."""

        def purge() -> None:
            with suppress(sqlite3.Error), closing(self._engine.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

        if self._engine.dialect.name == "sqlite":
            await asyncio.get_running_loop().run_in_executor(self._thread, purge)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        try:
            with self._connect() as connection:
                with suppress(SQLAlchemyError, VoiceServerError):  # a full disk can still be read
                    while self._setup_jobs:
                        with connection.begin():
                            self._setup_jobs[0](connection)
                        del self._setup_jobs[0]
                with connection.begin():
                    self._wrote = False
                    result = work(connection)
        except SQLAlchemyError as error:
            self.failing = True
            raise StoreError(f"The database failed: {_cause(error)}") from None
        self.failing &= not self._wrote  # a full disk can still be read
        return result

    def _note_write(self, *arguments: Any) -> None:
        *_, context, _ = arguments
        self._wrote |= context.isinsert

    def _connect(self) -> Connection:
        """Return a connection. After a failure, fail at once for a while, so that no time-outs queue up."""
        if not self._unreachable or time.monotonic() - self._unreachable[0] > RECONNECT_SECONDS:
            try:
                self._migrated = self._migrated or _migrate(self._engine)
                connection, self._unreachable = self._engine.connect(), None
                return connection
            except OperationalError as error:
                self._unreachable, self.failing = (time.monotonic(), _cause(error)), True
        raise DatabaseUnreachable(f"The database cannot be used: {self._unreachable[1]}")


class DatabaseUnreachable(StoreError):
    """The database cannot be reached now, and may come back."""


@asynccontextmanager
async def open_database(settings: Settings | None, *, may_be_absent: bool = False) -> AsyncIterator[Database]:
    """Open and migrate the database. With `may_be_absent`, one that is unreachable is only logged.

    Without settings it is in memory, and tells the time by the event loop, which may be virtual.
    """
    loop = asyncio.get_running_loop()
    offset = time.time() - loop.time()
    place = settings.data_dir / FILE if settings and not settings.database_url else "at database_url"
    with ThreadPoolExecutor(1, "store") as thread:
        try:
            engine = await loop.run_in_executor(thread, _engine_for, settings)
        except (OSError, ValueError, SQLAlchemyError, StoreError) as error:
            raise StoreError(f"Cannot open the database {place}: {_cause(error)}") from None
        database = Database(engine, thread, time.time if settings else lambda: offset + loop.time())
        try:
            await _check_connection(database, str(place), may_be_absent=may_be_absent)
            yield database
        finally:
            await loop.run_in_executor(thread, engine.dispose)


async def _check_connection(database: Database, place: str, *, may_be_absent: bool) -> None:
    try:
        await database.run(lambda connection: None)
    except StoreError as error:
        if not (may_be_absent and isinstance(error, DatabaseUnreachable)):
            raise StoreError(f"Cannot open the database {place}. {error}") from None
        log.warning("Calls are taken, and nothing is stored until this is mended. %s", error)


def open_existing(settings: Settings) -> AbstractAsyncContextManager[Database]:
    """Open the database only if it exists, so that a command does not create a mistyped folder."""
    if not settings.database_url and not (settings.data_dir / FILE).is_file():
        raise StoreError(f"Nothing is stored in {settings.data_dir}. Check --data-dir.")
    return open_database(settings)


def _engine_for(settings: Settings | None) -> Engine:
    if not settings:
        return create_engine("sqlite://", poolclass=StaticPool)
    if not settings.database_url:
        settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
        (path := settings.data_dir / FILE).touch(0o600)
        return _sqlite(path)
    url = make_url(settings.database_url.get_secret_value().strip())
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg").update_query_dict(POSTGRES_TIMEOUTS | dict(url.query))
    try:
        return create_engine(url, pool_pre_ping=True)
    except ImportError as error:
        advice = 'For PostgreSQL: pip install ".[postgres]" in the checkout.'
        raise StoreError(f"{error}. {advice}") from None


def _sqlite(path: Path) -> Engine:
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 10})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # the driver's own transactions leave out changes to tables
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA synchronous = FULL")  # an action's record must survive a power cut

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # a reader that turns writer cannot wait for the lock

    return engine


def _migrate(engine: Engine) -> bool:
    """Upgrade the tables to today's format, under a lock, since two servers may start together."""
    path = engine.url.database if engine.dialect.name == "sqlite" else None
    with FileLock(f"{path}.lock", mode=0o600) if path else nullcontext(), engine.begin() as connection:
        if engine.dialect.name == "postgresql":
            connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('voice-server'))"))
        version = None
        if inspect(connection).has_table("alembic_version"):
            version = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if version and not (version.isdigit() and int(version) <= int(FORMAT_VERSION)):
            raise StoreError(
                f"Its format is {version}, and this version of voice-server reads up to {FORMAT_VERSION}."
            )
        if version != FORMAT_VERSION:
            from alembic import command, config  # slow to import

            scripts = config.Config(attributes={"connection": connection})
            scripts.set_main_option("script_location", "voice_server.store:migrations")
            with _ALEMBIC:
                command.upgrade(scripts, "head")
    return True


def _cause(error: Exception) -> str:
    """Return an error's message without its SQL statement, whose values are callers' words."""
    return str(error.orig if isinstance(error, DBAPIError) else error).splitlines()[0]

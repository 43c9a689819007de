"""The connection: opened and migrated once, and used only from a thread of its own."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from voice_server.errors import StoreError
from voice_server.settings import Settings
from voice_server.store.schema import FORMAT_VERSION

T = TypeVar("T")
FILE = "voice-server.db"


class Database:
    def __init__(self, engine: Engine, thread: ThreadPoolExecutor, now: Callable[[], float]) -> None:
        self._engine, self._thread = engine, thread
        self.now = now  # seconds since 1970

    def run(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        """One transaction, queued at once and done in order, whether or not anybody waits for it."""
        done = asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)
        done.add_done_callback(lambda _: done.cancelled() or done.exception())
        return asyncio.shield(done)

    async def purge_log(self) -> None:
        """SQLite's write-ahead log still holds what has been deleted."""

        def purge() -> None:
            with closing(self._engine.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

        if self._engine.dialect.name == "sqlite":
            await asyncio.get_running_loop().run_in_executor(self._thread, purge)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        try:
            with self._engine.begin() as connection:
                return work(connection)
        except SQLAlchemyError as error:
            raise StoreError(f"The database failed: {_cause(error)}") from None


@asynccontextmanager
async def open_database(settings: Settings | None) -> AsyncIterator[Database]:
    """Without settings, it is in memory and tells the time by the event loop, which may be virtual."""
    loop = asyncio.get_running_loop()
    offset = time.time() - loop.time()
    with ThreadPoolExecutor(1, "store") as thread:
        engine = await loop.run_in_executor(thread, _connect, settings)
        try:
            yield Database(engine, thread, time.time if settings else lambda: offset + loop.time())
        finally:
            await loop.run_in_executor(thread, engine.dispose)


def open_existing(settings: Settings) -> AbstractAsyncContextManager[Database]:
    """For commands that only read: a mistyped folder is not made."""
    if not settings.database_url and not (settings.data_dir / FILE).is_file():
        raise StoreError(f"Nothing is stored in {settings.data_dir}. Check --data-dir.")
    return open_database(settings)


def _connect(settings: Settings | None) -> Engine:
    if not settings:
        return _migrated(create_engine("sqlite://", poolclass=StaticPool))
    place = "at database_url" if settings.database_url else settings.data_dir / FILE
    try:
        if settings.database_url:
            return _migrated(create_engine(settings.database_url.get_secret_value(), pool_pre_ping=True))
        settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
        (path := settings.data_dir / FILE).touch(0o600)
        with FileLock(f"{path}.lock", mode=0o600):  # two first starts must not both migrate
            return _migrated(_sqlite(path))
    except (OSError, ImportError, SQLAlchemyError, StoreError) as error:
        raise StoreError(f"Cannot open the database {place}: {_cause(error)}") from None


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


def _migrated(engine: Engine) -> Engine:
    with engine.begin() as connection:
        version = None
        if inspect(connection).has_table("alembic_version"):
            version = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if version and not (version.isdigit() and int(version) <= int(FORMAT_VERSION)):
            raise StoreError(
                f"its format is {version}, and this version of voice-server reads up to {FORMAT_VERSION}."
            )
        if version != FORMAT_VERSION:
            from alembic import command, config  # slow to import

            scripts = config.Config(attributes={"connection": connection})
            scripts.set_main_option("script_location", "voice_server.store:migrations")
            command.upgrade(scripts, "head")
    return engine


def _cause(error: Exception) -> str:
    """Without the statement, whose values are callers' words."""
    return str(error.orig if isinstance(error, DBAPIError) else error).splitlines()[0]

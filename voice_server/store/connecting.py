"""Connects to SQLite or PostgreSQL, and migrates the tables."""

import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event, inspect, make_url, text

from voice_server.errors import StoreError
from voice_server.settings import Settings
from voice_server.store.schema import FORMAT_VERSION

FILE = "voice-server.db"
# SQLite's own pauses grow to 0.1 s, in which a writer would miss the gaps between another's transactions.
BUSY_SECONDS = 0.02
POSTGRES_TIMEOUTS: dict[str, Any] = {"connect_timeout": "3", "tcp_user_timeout": "10000"}
_ALEMBIC = threading.Lock()  # it keeps its connection in a global, so two stores cannot migrate at once


def engine_for(settings: Settings | None) -> Engine:
    """Return the engine that the settings name, or without settings one in memory."""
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
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": BUSY_SECONDS})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # the driver's own transactions leave out changes to tables
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA synchronous = FULL")  # an action's record must survive a power cut

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if connection.get_execution_options().get("only_reads"):
            connection.exec_driver_sql("BEGIN")
            connection.exec_driver_sql("PRAGMA schema_version").close()  # any wait for a lock comes here
        else:
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # a reader that turns writer cannot wait for it

    return engine


def migrate(engine: Engine) -> None:
    """Upgrade the tables to today's format, under a lock, since two servers may start together."""
    path = engine.url.database if engine.dialect.name == "sqlite" else None
    with FileLock(f"{path}.lock", mode=0o600) if path else nullcontext():
        with engine.execution_options(only_reads=True).begin() as connection:
            if _is_current(connection):
                return
        from alembic import command, config  # slow to import

        with engine.begin() as connection:
            if engine.dialect.name == "postgresql":
                connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('voice-server'))"))
            if not _is_current(connection):
                scripts = config.Config(attributes={"connection": connection})
                scripts.set_main_option("script_location", "voice_server.store:migrations")
                with _ALEMBIC:
                    command.upgrade(scripts, "head")


def _is_current(connection: Connection) -> bool:
    """Return whether the tables are in today's format, and raise if they are in a later one."""
    version = None
    if inspect(connection).has_table("alembic_version"):
        version = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if version and not (version.isdigit() and int(version) <= int(FORMAT_VERSION)):
        raise StoreError(
            f"Its format is {version}, and this version of voice-server reads up to {FORMAT_VERSION}."
        )
    return bool(version == FORMAT_VERSION)

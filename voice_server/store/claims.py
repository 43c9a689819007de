"""Expiring entries that all servers on one database share: spent tokens, client secrets and addresses."""

import asyncio

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from voice_server.store.batches import BATCH_ROWS
from voice_server.store.database import Database
from voice_server.store.lane import Work
from voice_server.store.schema import claims

KEPT_SECONDS = 86400  # after it has expired, in case the clock has jumped forward and is set back


def claim(database: Database, name: str, until: float, value: str = "") -> asyncio.Future[bool]:
    """Store a value under a name until a given time. The result is False if the name is taken."""
    return database.run(_claiming(database, name, until, value))


def claim_later(
    database: Database, name: str, until: float, value: str = "", *, wait: float | None = None
) -> asyncio.Future[None]:
    """Make or move a claim as soon as the store works, whoever has it. A time in the past releases it."""

    def write(connection: Connection) -> None:
        if not _claiming(database, name, until, value)(connection):
            connection.execute(update(claims).filter_by(name=name).values(until=until))

    return database.write(f"the claim {name[:20]}", name, write, size=len(value), wait=wait)


def _claiming(database: Database, name: str, until: float, value: str) -> Work[bool]:
    def write(connection: Connection) -> bool:
        now = database.now()
        old = select(claims.c.name).where(claims.c.until < now - KEPT_SECONDS).limit(BATCH_ROWS)
        connection.execute(delete(claims).where(claims.c.name.in_(old)))
        connection.execute(delete(claims).filter_by(name=name).where(claims.c.until < now))
        try:
            with connection.begin_nested():
                connection.execute(insert(claims), {"name": name, "value": value, "until": until})
        except IntegrityError:
            return False
        return True

    return write


def renew(database: Database, name: str, until: float) -> asyncio.Future[bool]:
    """Move a claim's expiry; a time in the past releases it. The result is False if the claim is gone."""
    renewal = update(claims).filter_by(name=name).values(until=until)
    return database.run(lambda connection: bool(connection.execute(renewal).rowcount))


def look_up(database: Database, name: str) -> asyncio.Future[str | None]:
    """Read a claim's value, or None if there is none or it has expired."""
    query = select(claims.c.value).filter_by(name=name).where(claims.c.until >= database.now())
    return database.read(lambda connection: connection.scalar(query))

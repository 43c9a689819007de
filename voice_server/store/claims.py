"""Expiring entries that all servers on one database share: spent tokens, client secrets and addresses."""

import asyncio

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from voice_server.store.database import Database
from voice_server.store.schema import claims


def claim(database: Database, name: str, until: float, value: str = "") -> asyncio.Future[bool]:
    """Store a value under a name until a given time. The result is False if the name is taken."""

    def write(connection: Connection) -> bool:
        connection.execute(delete(claims).where(claims.c.until < database.now()))
        try:
            with connection.begin_nested():
                connection.execute(insert(claims), {"name": name, "value": value, "until": until})
        except IntegrityError:
            return False
        return True

    return database.run(write)


def renew(database: Database, name: str, until: float) -> asyncio.Future[bool]:
    """Move a claim's expiry; a time in the past releases it. The result is False if the claim is gone."""
    renewal = update(claims).filter_by(name=name).values(until=until)
    return database.run(lambda connection: bool(connection.execute(renewal).rowcount))


def look_up(database: Database, name: str) -> asyncio.Future[str | None]:
    """Read a claim's value, or None if there is none or it has expired."""
    query = select(claims.c.value).filter_by(name=name).where(claims.c.until >= database.now())
    return database.run(lambda connection: connection.scalar(query))

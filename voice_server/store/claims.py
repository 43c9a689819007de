"""Short-lived facts that all servers on one database share: spent tokens, client secrets and addresses."""

import asyncio

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from voice_server.store.database import Database
from voice_server.store.schema import claims


def claim(database: Database, name: str, until: float, value: str = "") -> asyncio.Future[bool]:
    """False if it is taken."""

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
    """A time in the past gives it up. False if it had lapsed."""
    renewal = update(claims).filter_by(name=name).values(until=until)
    return database.run(lambda connection: bool(connection.execute(renewal).rowcount))


def look_up(database: Database, name: str) -> asyncio.Future[str | None]:
    query = select(claims.c.value).filter_by(name=name).where(claims.c.until >= database.now())
    return database.run(lambda connection: connection.scalar(query))

"""Stores when each message for a webhook is due, and how often it has been tried."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, ClassVar, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, case, func, select, update
from sqlalchemy.exc import SQLAlchemyError

from voice_server.store.database import Database
from voice_server.store.faults import DatabaseDamaged, store_error

log = logging.getLogger("voice_server")

Message = dict[str, Any]
CORRECTS = "corrects"  # true in a message that replaces an earlier one with its id
LEASE_SECONDS = 30  # longer than a post can take
NEW_SECONDS = 60  # a message that has waited longer than this for its first try is part of the backlog


class Room(NamedTuple):
    """How many posts may begin, of new messages and of all others."""

    new: int
    backlog: int


@dataclass(frozen=True)
class Post:
    """A message that one process has taken, to try it once."""

    id: str
    message: Message
    tries: int  # those that have failed
    is_new: bool


class Outbox(ABC):
    """The rows of one table that wait for a webhook.

    Args:
        ready_at: When a row that has no `post_due` became due.
    """

    most_tries: ClassVar[int | None] = None
    subject: ClassVar[str]  # what a row is, as `Database.write` names it
    given_up: ClassVar[Mapping[str, object]]  # the values that take a row out of the outbox

    def __init__(self, database: Database, table: Table, ready_at: ColumnElement[float]) -> None:
        self._database, self._table = database, table
        self._due = func.coalesce(table.c.post_due, ready_at)

    async def take_due(self, room: Room, busy: Collection[str] = ()) -> list[Post]:
        """Take the messages that are due, longest overdue first, except the ids that are `busy` here.

        Each is put off for the length of a lease, so that no other process posts it unless this one dies.
        """
        table, now = self._table, self._database.now()
        damaged: dict[str, DatabaseDamaged] = {}
        due = select(table.c.id, table.c.post_tries).where(
            self._waiting(), self._due <= now, table.c.id.not_in(busy)
        )
        queries = {
            is_new: due.where(self._is_new() if is_new else ~self._is_new()).limit(count)
            for is_new, count in ((True, room.new), (False, room.backlog))
            if count > 0
        }

        def any_due(connection: Connection) -> bool:
            return any(connection.scalar(select(query.exists())) for query in queries.values())

        def take(connection: Connection) -> list[Post]:
            posts = []
            for is_new, query in queries.items():
                locking = query.order_by(self._due).with_for_update(skip_locked=True)
                for row_id, tries in connection.execute(locking).all():
                    with noting_damage(row_id, damaged):
                        posts.append(Post(row_id, self._message(connection, row_id), tries or 0, is_new))
            if posts:
                taken = update(table).where(table.c.id.in_([post.id for post in posts]))
                connection.execute(taken.values(post_due=now + LEASE_SECONDS))
            return posts

        posts = await self._database.run(take) if await self._database.read(any_due) else []
        self._give_up(damaged)
        return posts

    def count(self) -> asyncio.Future[tuple[int, int]]:
        """Read how many messages wait in the whole project, and how many of those are not new."""
        query = select(func.count(), func.count(case((~self._is_new(), 1)))).where(self._undelivered())
        return self._database.read(lambda connection: (*connection.execute(query).one(),))

    def put_off(self, post: Post, seconds: float, *, failed: bool) -> asyncio.Future[None]:
        """Make a message due again after some time."""
        values = {"post_due": self._database.now() + seconds, "post_tries": post.tries + failed or None}
        change = update(self._table).filter_by(id=post.id).values(values)
        return self._change_row(post, lambda connection: connection.execute(change))

    def close(self, post: Post, *, accepted: bool) -> asyncio.Future[None]:
        """Take a message out of the outbox for good. Its row stays."""
        return self._change_row(post, lambda connection: self._close(connection, post, accepted=accepted))

    def _change_row(self, post: Post, work: Callable[[Connection], object]) -> asyncio.Future[None]:
        return self._database.write(f"{self.subject} {post.id}", "post", work)

    def _give_up(self, damaged: Mapping[str, DatabaseDamaged]) -> None:
        """Take the rows that cannot be read out of the outbox, and log them."""
        for row_id, error in damaged.items():
            self._database.health.note_failure(error)
            log.error("The message of the %s %s is given up. %s", self.subject, row_id, error)
            change = update(self._table).filter_by(id=row_id).values(dict(self.given_up))
            self._database.write(f"{self.subject} {row_id}", "post", methodcaller("execute", change))

    def _is_new(self) -> ColumnElement[bool]:
        return self._table.c.post_tries.is_(None) & (self._due > self._database.now() - NEW_SECONDS)

    @abstractmethod
    def _undelivered(self) -> ColumnElement[bool]:
        """Return a filter for the project's rows that are still to be posted, by any process."""

    @abstractmethod
    def _waiting(self) -> ColumnElement[bool]:
        """Return a filter for the rows that this process may post."""

    @abstractmethod
    def _message(self, connection: Connection, row_id: str) -> Message: ...

    @abstractmethod
    def _close(self, connection: Connection, post: Post, *, accepted: bool) -> None: ...


@contextmanager
def noting_damage(row_id: str, damaged: dict[str, DatabaseDamaged]) -> Iterator[None]:
    """Add a row to `damaged`, instead of raising, if the block cannot read it."""
    try:
        yield
    except (SQLAlchemyError, ValueError) as error:
        if not isinstance(fault := store_error(error), DatabaseDamaged):
            raise
        damaged[row_id] = fault
    except (LookupError, TypeError):
        damaged[row_id] = DatabaseDamaged("The database is damaged: a row holds the wrong kind of value")

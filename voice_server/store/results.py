"""The results that no caller is there to hear, as an outbox for `result_webhook`."""

import logging
import sys
from collections.abc import Callable, Collection, Mapping
from typing import ClassVar

from sqlalchemy import ColumnElement, Connection, select, update

from voice_server.store.ledger import Ledger
from voice_server.store.outbox import Message, Outbox, Post, Room
from voice_server.store.records import SHOWN_OF_A_TASK
from voice_server.store.schema import tasks

log = logging.getLogger("voice_server")
NEVER = sys.float_info.max


class Results(Outbox):
    """One process's undelivered results. Each is tried until `lifetime` has passed.

    Args:
        is_being_told: Whether a caller is hearing the result of the task with a given id.
    """

    subject = "task"
    given_up: ClassVar[Mapping[str, object]] = {"post_due": NEVER}  # its caller's next call may still be told

    def __init__(self, ledger: Ledger, lifetime: float, is_being_told: Callable[[str], bool]) -> None:
        super().__init__(ledger.database, tasks, tasks.c.finished)
        self._names = ledger.project.workable
        self._worker, self._lifetime, self._is_being_told = ledger.worker, lifetime, is_being_told

    async def take_due(self, room: Room, busy: Collection[str] = ()) -> list[Post]:
        posts = []
        for post in await super().take_due(room, busy):
            if self._is_being_told(post.id):
                self.put_off(post, 1, failed=False)
            elif self._database.now() - post.message["finished"] > self._lifetime:
                self._expire(post)
            else:
                posts.append(post)
        return posts

    def _expire(self, post: Post) -> None:
        self._change_row(post, lambda connection: self._change(connection, post, delivery="stale"))
        log.warning("The result_webhook did not take %s within result_lifetime. It stays stored.", post.id)

    def _undelivered(self) -> ColumnElement[bool]:
        is_finished = tasks.c.finished.is_not(None) & (self._due < NEVER)
        return (tasks.c.delivery == "pending") & tasks.c.agent.in_(self._names) & is_finished

    def _waiting(self) -> ColumnElement[bool]:
        return (
            (tasks.c.delivery == "pending") & (tasks.c.worker == self._worker) & tasks.c.finished.is_not(None)
        )

    def _message(self, connection: Connection, row_id: str) -> Message:
        query = select(*(tasks.c[name] for name in SHOWN_OF_A_TASK)).filter_by(id=row_id)
        return dict(connection.execute(query).mappings().one())

    def _close(self, connection: Connection, post: Post, *, accepted: bool) -> None:
        if accepted:
            self._change(connection, post, delivery="posted")
        else:
            self._change(connection, post, **self.given_up)

    def _change(self, connection: Connection, post: Post, **values: object) -> None:
        connection.execute(update(tasks).filter_by(id=post.id).where(self._waiting()).values(values))

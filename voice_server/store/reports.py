"""Stores each ended call's report, and whether it has been posted to the webhook."""

import asyncio
import base64
import hmac
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import ColumnElement, Connection, select, update

from voice_server.settings import Settings
from voice_server.store.database import Database
from voice_server.store.faults import DatabaseDamaged
from voice_server.store.outbox import CORRECTS, Outbox, Post, noting_damage
from voice_server.store.projects import Project
from voice_server.store.schema import calls, tasks, workers

log = logging.getLogger("voice_server")

Report = dict[str, Any]
RECOVERED = "recovered"  # true in a report that another process made from the stored journal
TASK_BYTES = 1000  # roughly, of one in a report
MOST_UPDATED = 100  # reports in one transaction
WORDS: Report = {"summary": "", "fields": {}, "metadata": {}, "from_number": None, "to_number": None}
SEALED = "sealed"


class Reports(Outbox):
    """One project's call reports, which are the outbox of `call_webhook`.

    Without `store_words`, a report keeps its words encrypted, and only until it is posted or given up.
    """

    most_tries = 90  # about three days' worth. Counting tries leaves out the time when no server runs.
    subject = "call"
    given_up: ClassVar[Mapping[str, object]] = {"to_post": False, "awaits_tasks": False}

    def __init__(self, database: Database, project: Project, settings: Settings) -> None:
        super().__init__(database, calls, calls.c.seen)
        self._project, self._words = project, settings.store_words
        secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else ""
        self._cipher = Fernet(base64.urlsafe_b64encode(hmac.digest(secret.encode(), b"reports", "sha256")))

    def save(self, report: Report, *, to_post: bool) -> asyncio.Future[None]:
        """Write the report of a call's own server, until that lands. It replaces a recovered one."""

        def write(connection: Connection) -> None:
            query = select(calls.c.report).filter_by(id=report["id"]).with_for_update()
            if not (earlier := connection.scalar(query)):
                self._write(connection, report, to_post=to_post)
            elif RECOVERED in earlier:
                self._write(connection, report | {CORRECTS: True}, to_post=to_post)

        size = len(report.get("summary", "")) + TASK_BYTES * len(report.get("tasks", ()))
        return self._database.write(f"{self.subject} {report['id']}", "report", write, size=size)

    def save_recovered(self, report: Report, seen: float, *, to_post: bool) -> asyncio.Future[bool]:
        """Write an abandoned call's report. The result is False if `seen` has changed meanwhile."""
        unchanged = select(calls.c.id).filter_by(id=report["id"], seen=seen, to_post=None).with_for_update()

        def write(connection: Connection) -> bool:
            if is_abandoned := bool(connection.scalar(unchanged)):
                self._write(connection, report | {RECOVERED: True}, to_post=to_post)
            return is_abandoned

        return self._database.run(write)

    async def note_ended_tasks(self, rewrite: Callable[[Report, list[Report]], Report]) -> bool:
        """Update with `rewrite` the reports whose tasks have now all ended, and return True if any had."""
        awaiting = select(calls.c.id, calls.c.to_post).where(
            self._of_this_project(), calls.c.awaits_tasks.is_(True)
        )
        damaged: dict[str, DatabaseDamaged] = {}

        def find(connection: Connection) -> list[str]:
            found = []
            for call_id in connection.scalars(awaiting).all():
                with noting_damage(call_id, damaged):
                    its_tasks = _stored_report(connection, call_id)["tasks"]
                    if not _any_working(_outcome_of(connection, task) for task in its_tasks):
                        found.append(call_id)
            return found

        def write(connection: Connection) -> None:
            query = awaiting.where(calls.c.id.in_(ended[:MOST_UPDATED])).with_for_update()
            for call_id, to_post in connection.execute(query).all():
                report = self._message(connection, call_id)
                now = [_outcome_of(connection, task) for task in report["tasks"]]
                self._write(connection, rewrite(report, now), to_post=to_post)

        ended = await self._database.read(find)
        self._give_up(damaged)
        if ended:
            await self._database.run(write)
        return bool(ended)

    def _of_this_project(self) -> ColumnElement[bool]:
        return calls.c.agent.in_(self._project.workable)

    def _waiting(self) -> ColumnElement[bool]:
        return self._undelivered()

    def _undelivered(self) -> ColumnElement[bool]:
        return self._of_this_project() & calls.c.to_post.is_(True) & calls.c.awaits_tasks.is_not(True)

    def _message(self, connection: Connection, row_id: str) -> Report:
        return self._decrypted(_stored_report(connection, row_id))

    def _close(self, connection: Connection, post: Post, *, accepted: bool) -> None:
        query = select(calls.c.report).filter_by(id=post.id, to_post=True).with_for_update()
        stored = connection.scalar(query)
        if stored and (RECOVERED in stored) == (RECOVERED in post.message):  # or else it has been replaced
            self._write(connection, post.message, to_post=False)

    def _write(self, connection: Connection, report: Report, *, to_post: bool) -> None:
        kept = report
        if not self._words:
            wordless = [task | {"request": "", "result": ""} for task in report.get("tasks", [])]
            kept = (
                report | WORDS | {"caller": self._project.stored_caller(report["caller"]), "tasks": wordless}
            )
            kept |= {SEALED: self._cipher.encrypt(json.dumps(report).encode()).decode()} if to_post else {}
        values = {"report": kept, "to_post": to_post, "awaits_tasks": _any_working(report.get("tasks", []))}
        values["post_due"] = self._database.now() if to_post else None
        values |= {"post_tries": None} if to_post else {}
        connection.execute(update(calls).filter_by(id=report["id"]).values(values))

    def _decrypted(self, stored: Report) -> Report:
        if sealed := stored.pop(SEALED, None):
            try:
                return dict(json.loads(self._cipher.decrypt(sealed)))
            except InvalidToken:
                log.warning("The report %s has lost its words: webhook_secret has changed.", stored["id"])
        return stored


def _stored_report(connection: Connection, call_id: str) -> Report:
    report = connection.scalar(select(calls.c.report).filter_by(id=call_id))
    if not isinstance(report, dict) or report.get("id") != call_id:
        raise TypeError("It is not this call's report.")
    return report


def _any_working(of_a_report: Iterable[Report]) -> bool:
    return any(task["status"] == "working" for task in of_a_report)


def _outcome_of(connection: Connection, task: Report) -> Report:
    """Return a report's entry for a task, with the task's present status and result."""
    if task["status"] != "working":
        return task
    is_held = tasks.c.worker.in_(select(workers.c.id)).label("is_held")
    query = select(tasks.c.status, tasks.c.result, tasks.c.finished, tasks.c.delivery, is_held)
    row = connection.execute(query.filter_by(id=task["id"])).first()
    if row and row.finished is None and (row.is_held or row.delivery == "pending"):
        return task  # it goes on, here or after a restart
    if not row or row.status == "working":
        return task | {"status": "unknown"}
    return task | {"status": row.status, "result": row.result}

"""Each ended call's report, and whether the webhook has had it."""

import asyncio
from typing import Any

from sqlalchemy import select, update

from voice_server.store.database import Database
from voice_server.store.schema import calls

Report = dict[str, Any]
ABANDONED_SECONDS = 180  # longer than a call's last hook and its summary can take
WORDS: Report = {"summary": "", "fields": {}, "metadata": {}, "from_number": None, "to_number": None}


class Reports:
    """Without `words`, a report keeps them only until the webhook has had it."""

    def __init__(self, database: Database, agent: str, *, words: bool) -> None:
        self._database, self._agent, self._words = database, agent, words

    def save(self, report: Report, *, to_post: bool) -> asyncio.Future[Any]:
        kept = report if self._words or to_post else report | WORDS
        saving = update(calls).filter_by(id=report["id"]).values(report=kept, to_post=to_post)
        return self._database.run(lambda connection: connection.execute(saving))

    def unposted(self) -> asyncio.Future[list[Report]]:
        query = select(calls.c.report).filter_by(agent=self._agent, to_post=True).order_by(calls.c.started)
        return self._database.run(lambda connection: list(connection.scalars(query.limit(100))))

    def abandoned(self) -> asyncio.Future[list[tuple[str, str | None, float]]]:
        """The id, caller and start of each call whose server died before it could report."""
        stale = calls.c.seen < self._database.now() - ABANDONED_SECONDS
        query = select(calls.c.id, calls.c.caller, calls.c.started).filter_by(agent=self._agent, to_post=None)
        return self._database.run(lambda connection: [*map(tuple, connection.execute(query.where(stale)))])

"""Writes one call's journal as it grows."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count

from sqlalchemy import Connection, delete, insert, update

from voice_server.errors import StoreError
from voice_server.journal.events import CallEnded, Event
from voice_server.journal.masking import CallCards, wordless
from voice_server.journal.pacing import PacedThread
from voice_server.store.database import PATIENCE, Database
from voice_server.store.schema import calls, events

PAGE_EVENTS, PAGE_CHARACTERS = 500, 2**20  # in one transaction
_thread = PacedThread("journals")
Page = dict[int, str]  # events as JSON, by their numbers


class JournalWriter:
    """Turns a call's new events into rows, and hands those to the database, which tries until they land.

    A card number is recognised only at its last digit, and the events that held the others are then written
    again without them.
    """

    def __init__(
        self,
        database: Database,
        call: Mapping[str, str | None],
        started: float,
        on_entered: Callable[[Connection], None],
        *,
        words: bool,
    ) -> None:
        self._database, self._call, self._started = database, call, started
        self._on_entered, self._words = on_entered, words
        self._subject, self._pages = f"call {call['id']}", count()
        self._cards, self._handed_over, self._is_entered = CallCards(), 0, False

    def enter(self) -> None:
        """Queue the call's own row, so that it is listed before any of its events has been prepared."""
        if not self._database.backlog.is_crowded:
            self._hand_over({}, None)

    async def catch_up(self, journal: Sequence[Event]) -> None:
        """Write the events that are new, and raise `StoreError` if they have not landed soon."""
        backlog, end = self._database.backlog, len(journal)
        has_ended = bool(journal) and isinstance(journal[-1], CallEnded)
        if not has_ended:  # until the store works, the journal is the cheaper place for them
            await backlog.landed(self._subject, PATIENCE)
        if end == self._handed_over:
            return
        if backlog.is_crowded:
            if has_ended:
                backlog.note_loss(self._subject)
            raise StoreError("Too much is waiting to be written.")
        ended = self._started + journal[-1].at if has_ended else None
        pages = await _thread.run(lambda: list(_in_pages(self._lines(journal, end))))
        rewrites, self._handed_over = min(pages[0]) < self._handed_over, end
        for page in pages:
            written = self._hand_over(page, ended if page is pages[-1] else None)
        if rewrites:
            written.add_done_callback(lambda _: self._database.purge_log())
        await (written if written.done() else backlog.landed(self._subject, PATIENCE))

    def _hand_over(self, page: Page, ended: float | None) -> asyncio.Future[None]:
        write, size = partial(self._write, page, ended), sum(map(len, page.values())) + 100 * len(page)
        written = self._database.write(self._subject, f"events {next(self._pages)}", write, size=size)
        written.add_done_callback(self._note_entered)
        return written

    def _lines(self, journal: Sequence[Event], end: int) -> Iterator[tuple[int, str]]:
        """Yield the new events, after any earlier ones that have turned out to hold a card number."""
        first, known = self._handed_over, len(self._cards.known)
        if self._words:
            self._cards.read(journal[first:end])
        for number in range(0 if len(self._cards.known) > known else first, end):
            stored = self._cards.mask_event(journal[number]) if self._words else wordless(journal[number])
            if number >= first or stored != journal[number]:
                yield number, stored.to_json()

    def _note_entered(self, written: asyncio.Future[None]) -> None:
        self._is_entered |= not written.exception()

    def _write(self, page: Page, ended: float | None, connection: Connection) -> None:
        call_id, times = self._call["id"], {"seen": self._database.now(), "ended": ended}
        if not connection.execute(update(calls).filter_by(id=call_id).values(times)).rowcount:
            if self._is_entered:
                return  # it has been forgotten
            connection.execute(insert(calls), {**self._call, **times, "started": self._started})
            self._on_entered(connection)
        if rows := [{"call_id": call_id, "number": number, "json": line} for number, line in page.items()]:
            connection.execute(delete(events).filter_by(call_id=call_id).where(events.c.number.in_(page)))
            connection.execute(insert(events), rows)


def _in_pages(lines: Iterator[tuple[int, str]]) -> Iterator[Page]:
    page, characters = Page(), 0
    for number, line in lines:
        if len(page) == PAGE_EVENTS or characters > PAGE_CHARACTERS:
            yield page
            page, characters = Page(), 0
        page[number], characters = line, characters + len(line)
    yield page

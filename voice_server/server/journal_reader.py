"""Reads calls' journals for the routes, from memory or from the store, a page at a time."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial

from fastapi import HTTPException

from voice_server.call.managed import ManagedCall
from voice_server.journal.callers_view import CallersView
from voice_server.journal.events import Event, TaskChanged, TurnEnded
from voice_server.journal.pacing import PacedThread
from voice_server.journal.reading import events_in
from voice_server.profiler.timeline import timeline_of
from voice_server.server.call_manager import CallManager
from voice_server.store.archive import Archive
from voice_server.store.journal_pages import stored_lines

PAGE_BYTES = 64 * 1024
LAST_NUMBER = 2**31 - 1  # that a database's integer holds
A_TASKS_LINE = f'{{"type": "{TaskChanged.type}",'


def no_such_call(call_id: str) -> HTTPException:
    return HTTPException(404, f"There is no call {call_id[:64]!r}.")


class JournalReader:
    """Gives a call's events as pages of JSON Lines. Many requests at once take turns, page by page."""

    def __init__(self, call_manager: CallManager) -> None:
        self._call_manager, self._thread = call_manager, PacedThread("events")
        self._turn = asyncio.Lock()  # so that many readers put only one page ahead of the store's other reads

    async def pages(self, call_id: str, seen: int, *, for_caller: bool) -> AsyncIterator[str]:
        """Return the pages of the events after those `seen`, or raise a 404."""
        if call := self._call_manager.held(call_id):
            return self._from_memory(call, seen, for_caller=for_caller)
        archive = self._call_manager.ready().archive
        if not await archive.has(call_id):
            raise no_such_call(call_id)
        return self._from_store(archive, call_id, min(seen, LAST_NUMBER), for_caller=for_caller)

    async def _from_memory(self, call: ManagedCall, seen: int, *, for_caller: bool) -> AsyncIterator[str]:
        journal = call.journal
        unseen: Iterator[Event] = map(journal.events.__getitem__, range(seen, len(journal.events)))
        if for_caller:
            unseen = map((await self._view_after(journal.turns_before(seen))).of, unseen)
        while page := await self._thread.run(partial(_next_page, unseen)):
            yield page

    async def _from_store(
        self, archive: Archive, call_id: str, seen: int, *, for_caller: bool
    ) -> AsyncIterator[str]:
        view, knows_turns = CallersView(), not seen
        while True:
            async with self._turn:
                if not (stored := await archive.page(call_id, seen)):
                    return
                lines = stored.lines
                if for_caller and not knows_turns and any(line.startswith(A_TASKS_LINE) for line in lines):
                    turns = await archive.lines_before(call_id, seen, TurnEnded.type)
                    view, knows_turns = await self._view_after(events_in(reversed(turns))), True
                page = await self._thread.run(
                    partial(_joined, map(view.of_stored, lines) if for_caller else lines)
                )
            seen = stored.next_number
            yield page

    async def _view_after(self, newest_first: Iterable[Event]) -> CallersView:
        return await self._thread.run(lambda: CallersView(newest_first))


class Timelines:
    """Draws calls' timelines, one at a time, since each takes a whole journal."""

    def __init__(self, call_manager: CallManager) -> None:
        self._call_manager, self._thread, self._turn = call_manager, PacedThread("timelines"), asyncio.Lock()

    async def json_of(self, call_id: str, state: dict[str, bool]) -> bytes:
        """Return a call's timeline, with `state` added."""

        def draw(journal: Iterable[Event]) -> bytes:
            # `json.dumps` would keep the interpreter's lock from start to end.
            pieces = json.JSONEncoder().iterencode(timeline_of(call_id, journal) | state)
            return "".join(pieces).encode()

        async with self._turn:
            if call := self._call_manager.held(call_id):
                return await self._thread.run(partial(draw, list(call.journal.events)))
            lines = await stored_lines(self._call_manager.ready().archive, call_id)
            return await self._thread.run(partial(draw, events_in(lines)))


def _next_page(journal: Iterator[Event]) -> str:
    lines, size = [], 0
    for event in journal:
        lines.append(event.to_json())
        if (size := size + len(lines[-1])) >= PAGE_BYTES:
            break
    return _joined(lines)


def _joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)

"""The ordered record of one call, and its clock."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from voice_server.journal.events import CallEnded, Event

E = TypeVar("E", bound=Event)


class Journal:
    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._origin = self._clock()
        self._events: list[Event] = []
        self._grown, self._ended = asyncio.Event(), asyncio.Event()
        self._whole = asyncio.Event()
        self._whole.set()

    def now(self) -> float:
        return round(self._clock() - self._origin, 4)

    @property
    def events(self) -> Sequence[Event]:
        return self._events

    @property
    def ended(self) -> bool:
        return bool(self._events) and isinstance(self._events[-1], CallEnded)

    def record(self, event: Event) -> None:
        if not self.ended:
            self._events.append(replace(event, at=self.now()))
            self._grown.set()
        if self.ended:
            self._ended.set()

    async def wait_for_end(self, at_most: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self._ended.wait()

    @contextmanager
    def awaiting_last_words(self) -> Iterator[Callable[[str], None]]:
        """Within the block, the call's end can still be given what the caller was saying at it."""

        def add(words: str) -> None:
            if isinstance(end := self._events[-1], CallEnded):
                self._events[-1] = replace(end, last_words=words)

        self._whole.clear()
        try:
            yield add
        finally:
            self._whole.set()

    async def wait_until_whole(self) -> None:
        await self._ended.wait()
        await self._whole.wait()

    def last(self, kind: type[E]) -> E | None:
        return next((event for event in reversed(self._events) if isinstance(event, kind)), None)

    async def follow(self, seen: int = 0) -> AsyncIterator[Event]:
        """Every event after those `seen` to the last, at the reader's own pace."""
        while seen < len(self._events) or not self.ended:
            if seen < len(self._events):
                yield self._events[seen]
                seen += 1
            else:
                self._grown.clear()
                await self._grown.wait()

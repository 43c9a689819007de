"""The ordered record of one call, and its clock."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from voice_server.journal.events import CallEnded, Event, TurnEnded

# A call that goes on for longer than `LIMITED_SECONDS` may have more, in proportion.
MOST_EVENTS, MOST_BYTES, LIMITED_SECONDS = 250_000, 128 * 2**20, 4 * 3600
ITEM_BYTES = 64  # roughly what an item of a list or a dict takes in memory, besides its text
FOLLOWED_AT_ONCE = 16  # a reader that is further behind lets other tasks run after each event


class Journal:
    """A call's events, in order. Only the dispatcher adds to it, and only code outside the call reads it."""

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._origin = self._clock()
        self._events: list[Event] = []
        self._turns: list[int] = []  # the numbers of the events that ended one
        self._bytes = 0
        self._grown, self._ended = asyncio.Event(), asyncio.Event()
        self._whole = asyncio.Event()
        self._whole.set()

    def now(self) -> float:
        """Return the seconds since the call began."""
        return round(self._clock() - self._origin, 4)

    @property
    def events(self) -> Sequence[Event]:
        return self._events

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    @property
    def is_full(self) -> bool:
        """Whether it holds more than a call may, in events or in memory."""
        share = max(len(self._events) / MOST_EVENTS, self._bytes / MOST_BYTES)
        return share > 1 and share > self.now() / LIMITED_SECONDS

    def turns_before(self, number: int) -> Iterator[Event]:
        """Yield the `turn_ended` events that came before the event with this number, newest first."""
        for place in reversed(range(bisect_left(self._turns, number))):
            yield self._events[self._turns[place]]

    def record(self, event: Event) -> Event:
        """Stamp the event with the time, add it unless the call has ended, and return it."""
        event = replace(event, at=self.now())
        if not self.ended:
            if isinstance(event, TurnEnded):
                self._turns.append(len(self._events))
            self._events.append(event)
            self._bytes += sum(map(_size_of, vars(event).values()))
            self._grown.set()
        if isinstance(event, CallEnded):
            self._ended.set()
        return event

    async def wait_for_end(self, at_most: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self._ended.wait()

    @contextmanager
    def completing_end(self) -> Iterator[Callable[..., None]]:
        """Yield a function that sets those fields of the call's last event which are known only after it."""

        def add(**fields: Any) -> None:
            if isinstance(end := self._events[-1], CallEnded):
                self._events[-1] = replace(end, **fields)

        self._whole.clear()
        try:
            yield add
        finally:
            self._whole.set()

    async def wait_until_whole(self) -> None:
        """Return when the call has ended, and its last event is complete."""
        await self._ended.wait()
        await self._whole.wait()

    async def follow(self) -> AsyncIterator[Event]:
        """Yield every event, from the first to the call's end, at the reader's own pace."""
        seen = 0
        while seen < len(self._events) or not self.ended:
            if seen < len(self._events):
                yield self._events[seen]
                seen += 1
                if len(self._events) - seen > FOLLOWED_AT_ONCE:
                    await asyncio.sleep(0)
            else:
                self._grown.clear()
                await self._grown.wait()


def _size_of(value: object) -> int:
    """Estimate the bytes that a field's text or data takes in memory."""
    if isinstance(value, dict | list | tuple):
        text = repr(value)
        return len(text) + ITEM_BYTES * sum(map(text.count, ",[{"))
    return len(value) if isinstance(value, str) else 0

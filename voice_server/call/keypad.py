"""Keys go to whoever is collecting digits. The others become a typed turn."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from voice_server.journal.events import KeysPressed, TextReceived
from voice_server.journal.journal import Journal

END = "#"
PAUSE_SECONDS = 2.0
LONGEST_ENTRY = 64
MOST_REMEMBERED = 4000


class Keypad:
    def __init__(self, journal: Journal) -> None:
        self.pressed = ""
        self._journal = journal
        self._waiting = ""
        self._changed = asyncio.Condition()
        self._collector = asyncio.Lock()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._make_turns())
            async for event in self._journal.follow():
                if isinstance(event, KeysPressed):
                    self.pressed = (self.pressed + event.keys)[-MOST_REMEMBERED:]
                    self._waiting = (self._waiting + event.keys)[:MOST_REMEMBERED]
                    await self._notify()

    async def collect(
        self, prompt: Callable[[], Awaitable[object]], length: int | None, timeout: float
    ) -> str | None:
        """Keys that were pressed ahead of the prompt count."""
        length = length or LONGEST_ENTRY
        try:
            async with self._collector:
                if not self._is_whole(length):
                    await prompt()
                while not self._is_whole(length) and await self._another_key(timeout):
                    pass
                return self._take(length).removesuffix(END) or None
        finally:
            await self._notify()

    async def _make_turns(self) -> None:
        while True:
            async with self._changed:
                await self._changed.wait_for(lambda: self._waiting and not self._collector.locked())
            whole = self._is_whole(LONGEST_ENTRY) or not await self._another_key(PAUSE_SECONDS)
            # People end even a code of fixed length with #.
            if whole and not self._collector.locked() and (keys := self._take(LONGEST_ENTRY)).strip(END):
                self._journal.record(TextReceived(keys))

    def _is_whole(self, length: int) -> bool:
        return END in self._waiting or len(self._waiting) >= length

    def _take(self, length: int) -> str:
        entry, end, _ = self._waiting[:length].partition(END)
        self._waiting = self._waiting[len(entry + end) :]
        return entry + end

    async def _another_key(self, seconds: float) -> bool:
        before = self._waiting
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._changed:
                await self._changed.wait_for(lambda: self._waiting != before)
        return self._waiting != before

    async def _notify(self) -> None:
        async with self._changed:
            self._changed.notify_all()

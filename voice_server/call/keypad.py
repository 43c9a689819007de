"""Keys go to whoever is collecting digits. The others become a typed turn."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from voice_server.call.dictation import Dictation
from voice_server.journal.events import KeysPressed, TextReceived
from voice_server.journal.journal import Journal

END = "#"
PAUSE_SECONDS = 2.0
LONGEST_ENTRY = 64
MOST_REMEMBERED = 4000


class Keypad:
    def __init__(self, journal: Journal, dictation: Dictation) -> None:
        self.pressed = ""
        self._journal, self._dictation = journal, dictation
        self._waiting, self._waiting_is_secret = "", False
        self._changed = asyncio.Event()
        self._collector = asyncio.Lock()

    def press(self, keys: str) -> None:
        shown = "x" * len(keys) if self._dictation.secret else keys
        self._journal.record(KeysPressed(shown))
        self.pressed = (self.pressed + shown)[-MOST_REMEMBERED:]
        self._waiting_is_secret = self._dictation.secret or (self._waiting_is_secret and bool(self._waiting))
        self._waiting = (self._waiting + keys)[:MOST_REMEMBERED]
        self._notify()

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
            self._notify()

    async def run(self) -> None:
        while True:
            while not self._waiting or self._collector.locked():
                await self._changed.wait()
            whole = self._is_whole(LONGEST_ENTRY) or not await self._another_key(PAUSE_SECONDS)
            # People end even a code of fixed length with #.
            if whole and not self._collector.locked() and (keys := self._take(LONGEST_ENTRY)).strip(END):
                self._journal.record(
                    TextReceived(self._dictation.hide(keys) if self._waiting_is_secret else keys)
                )

    def _is_whole(self, length: int) -> bool:
        return END in self._waiting or len(self._waiting) >= length

    def _take(self, length: int) -> str:
        entry, end, _ = self._waiting[:length].partition(END)
        self._waiting = self._waiting[len(entry + end) :]
        return entry + end

    async def _another_key(self, seconds: float) -> bool:
        before = self._waiting
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._waiting == before:
                    await self._changed.wait()
        return self._waiting != before

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

"""Routes the caller's keys: to whoever is collecting digits, or else into a typed turn."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from voice_server.conversation.dictation import SHORTEST_SECRET, Dictation
from voice_server.journal.events import KeysPressed, TextReceived
from voice_server.journal.sink import EventSink

END = "#"
PAUSE_SECONDS = 2.0
CLOSING_SECONDS = 3.0  # after the next prompt, in which a # still closes the entry before it
NEXT_TURN_SECONDS = 0.2  # for a turn's hook or question to take the keys that follow it
LATE_SECRET_SECONDS = 10  # after a secret's prompt has got too little, in which it may still be typed
LONGEST_ENTRY = 64
MOST_REMEMBERED = 4000


@dataclass
class _Key:
    value: str
    secret: bool = False
    for_a_prompt: bool = False  # it was typed ahead, perhaps for a secret's prompt that never comes


class Keypad:
    """The keys that the caller has pressed.

    A key that is typed ahead is journalled as `x`, since nobody knows yet whether it is a secret's.
    """

    def __init__(self, events: EventSink, dictation: Dictation) -> None:
        self._events, self._dictation = events, dictation
        self._pressed = deque[_Key](maxlen=MOST_REMEMBERED)
        self._waiting: list[_Key] = []
        self._changed, self._collector = asyncio.Event(), asyncio.Lock()
        self._length = LONGEST_ENTRY  # of the entry that is wanted next
        self._holders = self._questions = 0
        self._has_prompted = False  # one of the holders has
        self._closes_until = 0.0  # an entry has ended by its length, and its # may still come
        self._secret_until = 0.0

    @property
    def pressed(self) -> str:
        return "".join("x" if key.secret else key.value for key in self._pressed)

    def press(self, keys: str) -> None:
        if shown := "".join(map(self._add, keys)):
            self._events.send(KeysPressed(shown))
        self._notify()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep keys from becoming a turn while code runs that may yet prompt for them."""
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            self._has_prompted &= bool(self._holders)
            self._notify()

    @contextmanager
    def expecting_answer(self) -> Iterator[bool]:
        """Let keys answer a question as a typed turn. Yield whether some were typed ahead of it."""
        self._questions += 1
        self._notify()
        try:
            yield any(key.for_a_prompt for key in self._waiting)
        finally:
            self._questions -= 1
            self._note_prompt_ended()

    async def collect(
        self, prompt: Callable[[], Awaitable[object]], length: int | None, timeout: float, *, secret: bool
    ) -> str | None:
        """Return the next entry, counting keys that were pressed ahead of the prompt."""
        async with self._collector:
            self._length = length or LONGEST_ENTRY
            self._dictation.listen(secret=secret)
            try:
                if not self._is_whole():
                    await prompt()
                    # Soon a # is this prompt's answer.
                    self._closes_until = min(self._closes_until, self._events.now() + CLOSING_SECONDS)
                while not self._is_whole() and await self._another_key(timeout):
                    pass
                timed_out, digits = not self._is_whole(), self._take(secret=secret).removesuffix(END)
                if secret and (timed_out or len(digits) < (length or SHORTEST_SECRET)):
                    self._secret_until = self._events.now() + LATE_SECRET_SECONDS
                if secret:
                    self._dictation.keep_secret(digits)
                return digits or None
            finally:
                self._length = LONGEST_ENTRY
                self._dictation.listen()
                self._note_prompt_ended()

    async def run(self) -> None:
        """Send each entry that nobody is collecting as a typed turn."""
        while True:
            while not self._waiting or self._is_spoken_for():
                await self._changed.wait()
            whole = self._is_whole() or not await self._another_key(PAUSE_SECONDS)
            if whole and not self._is_spoken_for():
                self._send_turn()
                await asyncio.sleep(NEXT_TURN_SECONDS)

    def flush(self) -> None:
        """Send the waiting keys now, so that the transcript of a call that is ending has them."""
        while self._waiting:
            self._send_turn()

    def _add(self, value: str) -> str:
        """Queue a key, and return it as the journal may have it."""
        closes, self._closes_until = value == END and self._events.now() < self._closes_until, 0.0
        is_ahead, is_held = self._is_whole(), self._is_held()
        is_late = self._events.now() < self._secret_until and not self._collector.locked()
        key = _Key(value, self._dictation.secret and not is_ahead and not closes)
        key.for_a_prompt = (is_held and self._has_prompted) or (is_late and not self._questions)
        self._pressed.append(key)
        if closes:
            return "" if self._collector.locked() else END  # or it would cut the next prompt off
        self._waiting += [key] * (len(self._waiting) < MOST_REMEMBERED)
        return "x" if key.secret or (value != END and (is_ahead or is_held or key.for_a_prompt)) else value

    def _send_turn(self) -> None:
        entry = self._next_entry()
        secret = self._dictation.secret or any(key.secret for key in entry)
        ahead = sum(key.for_a_prompt and key.value != END for key in entry)
        hidden = secret or (ahead >= SHORTEST_SECRET and not self._questions)
        if (keys := self._take(secret=secret)).strip(END):
            hide = self._dictation.hide if hidden else self._dictation.hide_known
            self._events.send(TextReceived(hide(keys)))

    def _note_prompt_ended(self) -> None:
        self._has_prompted = bool(self._holders)
        for key in self._waiting:
            key.for_a_prompt = True
        self._notify()

    def _is_held(self) -> bool:
        return bool(self._holders) and not self._questions and not self._collector.locked()

    def _is_spoken_for(self) -> bool:
        return self._collector.locked() or self._is_held()

    def _is_whole(self) -> bool:
        return len(self._waiting) >= self._length or any(key.value == END for key in self._waiting)

    def _next_entry(self) -> list[_Key]:
        """Return the keys of the next entry. People end even a code of fixed length with #."""
        values = [key.value for key in self._waiting[: self._length + 1]]
        return self._waiting[: values.index(END) + 1 if END in values else self._length]

    def _take(self, *, secret: bool) -> str:
        entry = self._next_entry()
        del self._waiting[: len(entry)]
        for key in entry:
            key.secret |= secret
        keys = "".join(key.value for key in entry)
        is_unclosed = len(keys) == self._length and END not in keys and not self._waiting
        self._closes_until = math.inf if is_unclosed else 0.0
        return keys

    async def _another_key(self, seconds: float) -> bool:
        before = len(self._waiting)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len(self._waiting) == before:
                    await self._changed.wait()
        return len(self._waiting) != before

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

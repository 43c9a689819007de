"""What the transports that exchange messages share: a WebSocket and a data channel look alike here."""

import asyncio
import binascii
from collections import deque
from typing import Protocol

from voice_server.errors import BadRequest
from voice_server.json_input import MAX_MESSAGE_BYTES

MOST_UNSENT_BYTES = 8 * 1024 * 1024  # two minutes of audio
FAREWELL_SECONDS = 0.5


class Socket(Protocol):
    async def receive(self) -> str | bytes | None:
        """None once it has closed."""

    async def send(self, text: str) -> None:
        """Does nothing once it has closed."""


class Allowance:
    """A token bucket."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst, self._left = per_second, burst, burst
        self._clock = asyncio.get_running_loop().time
        self._at = self._clock()

    def spend(self, cost: float = 1) -> bool:
        now = self._clock()
        self._left, self._at = min(self._left + (now - self._at) * self._per_second, self._burst), now
        if affordable := cost <= self._left:
            self._left -= cost
        return affordable


class EventAllowance(Allowance):
    """For a client's own events. They stay in the journal, so a large one counts as several."""

    def __init__(self) -> None:
        super().__init__(per_second=50, burst=500)

    def take(self, message: str | bytes) -> bool:
        return self.spend(1 + min(len(message), MAX_MESSAGE_BYTES) // 512)


class Outbox:
    """Takes messages without waiting, so that a slow reader delays nothing but itself."""

    def __init__(self) -> None:
        self.overflowed = False
        self._messages: deque[str] = deque()
        self._size, self._closed = 0, False
        self._changed = asyncio.Event()

    def put(self, text: str) -> None:
        self.overflowed |= self._size + len(text) > MOST_UNSENT_BYTES
        if not self.overflowed:
            self._messages.append(text)
            self._size += len(text)
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def send_to(self, socket: Socket) -> None:
        """Until it is closed and empty."""
        while self._messages or not self._closed:
            if self._messages:
                self._size -= len(text := self._messages.popleft())
                await socket.send(text)
            else:
                self._changed.clear()
                await self._changed.wait()


def from_base64(text: str) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        raise BadRequest("The audio is not valid base64.") from None


def to_base64(audio: bytes) -> str:
    return binascii.b2a_base64(audio, newline=False).decode()

"""What transports share in talking to clients: sockets, an outbox and safe error messages."""

import asyncio
import binascii
import logging
from collections import deque
from typing import Protocol

from voice_server.errors import BadRequest, CallRefused, StoreError
from voice_server.journal.failures import IN_OUR_OWN_WORDS

MOST_UNSENT_BYTES = 8 * 1024 * 1024  # two minutes of audio
FLUSH_SECONDS = 0.5
log = logging.getLogger("voice_server")


class Socket(Protocol):
    """A two-way stream of messages: a WebSocket or a data channel."""

    async def receive(self) -> str | bytes | None:
        """Return the next message, or None once the socket has closed."""

    async def send(self, text: str) -> None:
        """Send a message, or do nothing if the socket has closed."""


class Outbox:
    """A bounded queue of outgoing messages. It never blocks, so a slow reader delays only itself."""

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
        """Send the queued messages until the outbox is closed and empty."""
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


def disclosed(error: Exception) -> str:
    """Return what a client may be told of an error.

    Only messages written for clients pass. Any other may quote a provider or a database, so it is logged and
    replaced by an apology.
    """
    if isinstance(error, (*IN_OUR_OWN_WORDS, CallRefused)):
        return str(error)
    log.warning("A client's request failed: %s", error)
    if isinstance(error, StoreError):
        return "Sorry, the server's store is not available."
    return "Sorry, something went wrong on the server."

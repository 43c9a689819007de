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
STUCK_SECONDS = 30  # for which a socket may take nothing, or bring nothing where audio always flows
STOPPED_READING = "The client stopped reading."
log = logging.getLogger("voice_server")


class LineLost(Exception):
    """A socket has gone with no goodbye."""


class NotReading(Exception):
    """The other end of a socket has stopped reading."""


class Socket(Protocol):
    """A two-way stream of messages: a WebSocket or a data channel."""

    async def receive(self) -> str | bytes | None:
        """Return the next message, or None once the other end has closed the socket. Raise `LineLost`."""

    async def send(self, text: str) -> None:
        """Send a message, or do nothing if the socket has closed."""


class Outbox:
    """A bounded queue of outgoing messages. It never blocks, so a slow reader delays only itself."""

    def __init__(self) -> None:
        self._messages: deque[str] = deque()
        self._size, self._closed, self._overflowed = 0, False, False
        self._changed = asyncio.Event()
        self._deadline: asyncio.Timeout | None = None  # of the message that is being sent

    def put(self, text: str) -> None:
        if self._overflowed:
            return
        self._messages.append(text)
        self._size += len(text)
        if self._size > MOST_UNSENT_BYTES:
            self._overflowed = True
            self._messages.clear()
            if self._deadline and not self._deadline.expired():
                self._deadline.reschedule(0)
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def send_to(self, socket: Socket) -> None:
        """Send the queued messages until the outbox is closed and empty, or raise `NotReading`."""
        while not self._overflowed:
            if self._messages:
                self._size -= len(text := self._messages.popleft())
                await self._send(text, socket)
            elif self._closed:
                return
            else:
                self._changed.clear()
                await self._changed.wait()
        raise NotReading

    async def _send(self, text: str, socket: Socket) -> None:
        try:
            async with asyncio.timeout(STUCK_SECONDS) as self._deadline:
                await socket.send(text)
        except TimeoutError:
            raise NotReading from None
        finally:
            self._deadline = None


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

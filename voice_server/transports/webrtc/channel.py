"""Adapts a data channel to the `Socket` protocol."""

import asyncio
from contextlib import suppress

from aiortc import RTCDataChannel
from aiortc.exceptions import InvalidStateError

from voice_server.transports.sockets import STUCK_SECONDS, NotReading

POLL_SECONDS = 0.02
MOST_BUFFERED_BYTES = 64 * 1024
MOST_UNREAD, MOST_UNREAD_BYTES = 1000, 16 * 1024 * 1024  # a data channel cannot push back, so more is dropped


class ChannelSocket:
    """A data channel with bounded buffers. Sending raises `NotReading` if the other end takes nothing."""

    def __init__(self, channel: RTCDataChannel) -> None:
        self._channel = channel
        self._unread: asyncio.Queue[str | bytes | None] = asyncio.Queue()
        self._unread_bytes = 0
        channel.on("message", self._keep)
        channel.on("close", lambda: self._unread.put_nowait(None))

    async def receive(self) -> str | bytes | None:
        message = await self._unread.get()
        self._unread_bytes -= len(message or "")
        return message

    async def send(self, text: str) -> None:
        await self.drain(MOST_BUFFERED_BYTES)
        with suppress(InvalidStateError, ValueError):  # it has closed, or takes no message so large
            self._channel.send(text)

    async def drain(self, allowed: int = 0) -> None:
        for _ in range(round(STUCK_SECONDS / POLL_SECONDS)):
            if self._channel.readyState != "open" or self._channel.bufferedAmount <= allowed:
                return
            await asyncio.sleep(POLL_SECONDS)
        raise NotReading

    def _keep(self, message: str | bytes) -> None:
        if self._unread.qsize() < MOST_UNREAD and self._unread_bytes + len(message) <= MOST_UNREAD_BYTES:
            self._unread_bytes += len(message)
            self._unread.put_nowait(message)

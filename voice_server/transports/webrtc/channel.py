"""A data channel as a socket."""

import asyncio
from contextlib import suppress

from aiortc import RTCDataChannel
from aiortc.exceptions import InvalidStateError

POLL_SECONDS = 0.02
MOST_BUFFERED_BYTES = 64 * 1024
MOST_UNREAD = 1000  # a data channel cannot push back, so more are dropped


class ChannelSocket:
    def __init__(self, channel: RTCDataChannel) -> None:
        self._channel = channel
        self._unread: asyncio.Queue[str | bytes | None] = asyncio.Queue()
        channel.on("message", self._keep)
        channel.on("close", lambda: self._unread.put_nowait(None))

    async def receive(self) -> str | bytes | None:
        return await self._unread.get()

    async def send(self, text: str) -> None:
        await self.drain(MOST_BUFFERED_BYTES)
        with suppress(InvalidStateError, ValueError):  # it has closed, or takes no message so large
            self._channel.send(text)

    async def drain(self, allowed: int = 0) -> None:
        while self._channel.readyState == "open" and self._channel.bufferedAmount > allowed:
            await asyncio.sleep(POLL_SECONDS)

    def _keep(self, message: str | bytes) -> None:
        if self._unread.qsize() < MOST_UNREAD:
            self._unread.put_nowait(message)

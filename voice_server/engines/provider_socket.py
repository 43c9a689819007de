"""A WebSocket to a provider, which cannot hold the event loop however fast that sends."""

import asyncio
from typing import Any

from websockets.asyncio.client import ClientConnection

from voice_server.engines.read_pace import STEP_BYTES, ReadPace

LARGEST_MESSAGE = 4 * 2**20  # a minute of audio in base64
LEAST_BYTES = STEP_BYTES // 4  # that a message counts as
READ_BYTES = 16 * 2**10


class ProviderSocket(ClientConnection):
    """Give it to `connect` as `create_connection`, with `LARGEST_MESSAGE` as `max_size`."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # All the frames of one read are parsed at once, and asyncio would read 256 KiB.
        for reader in (transport, getattr(transport, "_ssl_protocol", None)):
            if reader and hasattr(reader, "max_size"):
                reader.max_size = READ_BYTES
        self._pace, self._last_size = ReadPace(STEP_BYTES), 0
        super().connection_made(transport)

    async def recv(self, decode: bool | None = None) -> Any:
        # For the message before, so that none waits for its own sake, or is lost to a cancellation.
        size, self._last_size = self._last_size, 0
        await self._pace.take(size)
        message = await super().recv(decode)
        self._last_size = max(len(message), LEAST_BYTES)
        return message

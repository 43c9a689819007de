"""Adapts Starlette's WebSocket to the `Socket` that transports use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import WebSocket, WebSocketDisconnect

from voice_server.errors import VoiceServerError
from voice_server.jobs import within
from voice_server.transports.sockets import FLUSH_SECONDS, LineLost, Socket, disclosed

NORMAL, NO_CODE, ABNORMAL, REFUSED = 1000, 1005, 1006, 1008
GONE = (WebSocketDisconnect, RuntimeError, OSError)


class _Socket:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def receive(self) -> str | bytes | None:
        try:
            message = await self._socket.receive()
        except GONE:
            raise LineLost from None
        if message["type"] == "websocket.receive":
            return message.get("text") or message.get("bytes") or ""
        # Uvicorn gives a connection that broke the code of a close frame that has none, but no reason.
        if message["code"] == ABNORMAL or (message["code"] == NO_CODE and "reason" not in message):
            raise LineLost
        return None

    async def send(self, text: str) -> None:
        with suppress(*GONE):
            await self._socket.send_text(text)


@asynccontextmanager
async def accepted(socket: WebSocket, subprotocol: str | None = None) -> AsyncIterator[Socket]:
    """Accept a WebSocket, yield it as a `Socket`, and close it at the end.

    A `VoiceServerError` in the block becomes the close reason, as far as a client may be told it.
    """
    code, reason = NORMAL, ""
    with suppress(*GONE):
        await socket.accept(subprotocol if subprotocol in socket.scope["subprotocols"] else None)
    try:
        yield _Socket(socket)
    except VoiceServerError as error:
        code, reason = REFUSED, disclosed(error).encode()[:120].decode(errors="ignore")
    finally:
        with suppress(*GONE):
            await within(FLUSH_SECONDS, socket.close(code, reason))  # it waits for a client to read

"""Adapts Starlette's WebSocket to the `Socket` that transports use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import WebSocket, WebSocketDisconnect

from voice_server.errors import VoiceServerError
from voice_server.transports.sockets import Socket, disclosed

NORMAL, REFUSED = 1000, 1008
GONE = (WebSocketDisconnect, RuntimeError, OSError)


class _Socket:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def receive(self) -> str | bytes | None:
        with suppress(*GONE):
            if (message := await self._socket.receive())["type"] == "websocket.receive":
                return message.get("text") or message.get("bytes") or ""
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
            await socket.close(code, reason)

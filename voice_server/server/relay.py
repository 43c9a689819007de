"""Passes a request or a WebSocket on to another process, which checks it as if it had come directly.

An address is `HOST:PORT`, or the absolute path of a Unix socket.
"""

import asyncio
import string
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote

import httpx2
from fastapi import HTTPException, Request, Response, WebSocket
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send
from websockets.asyncio.client import ClientConnection, connect, unix_connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from voice_server import pictures
from voice_server.errors import BadRequest
from voice_server.server.requests import body_of, error_response
from voice_server.server.web_socket import GONE, NORMAL, REFUSED, accepted
from voice_server.transports.call_host import RING_SECONDS
from voice_server.transports.openai.wire import MAX_EVENT_BYTES
from voice_server.transports.sockets import LineLost, Socket

CONNECT_SECONDS, ANSWER_SECONDS = 2, RING_SECONDS + 30  # `/dial` is answered when the phone is
HANDSHAKE_SECONDS = 20  # a new call's agent is made within it
HOP_BY_HOP = ("connection", "content-length", "date", "keep-alive", "server", "transfer-encoding", "upgrade")
AS_SENT = string.punctuation.replace("#", "")  # in a query, which Twilio signs
OWNER_LOST = 1011


class Relay:
    """Forwards HTTP requests and WebSockets to other workers or replicas."""

    def __init__(self) -> None:
        self._clients: dict[str | None, httpx2.AsyncClient] = {}

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def client_for(self, address: str) -> httpx2.AsyncClient:
        if (path := address if _is_unix(address) else None) not in self._clients:
            # No connection is kept, since a request must not be lost on one that its server is closing.
            limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
            # It never uses TLS, and loading the certificates would hold up audio.
            transport = httpx2.AsyncHTTPTransport(verify=False, uds=path, limits=limits, trust_env=False)
            timeout = httpx2.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS)
            self._clients[path] = httpx2.AsyncClient(transport=transport, timeout=timeout, trust_env=False)
        return self._clients[path]

    async def forward(self, address: str, scope: Scope, receive: Receive, send: Send) -> bool:
        """Forward a request to the process at `address`, and send back its answer.

        Return False, with nothing read, if that process has died. Only the store can answer then.
        """
        path = quote(scope["path"].removeprefix(scope.get("root_path", "")))
        target = f"{path}?{quote(scope['query_string'], safe=AS_SENT)}"
        if not await _is_listening(address):
            return False
        if scope["type"] == "websocket":
            return await _forward_web_socket(WebSocket(scope, receive, send), address, target)
        await self._forward_request(Request(scope, receive), address, target, send)
        return True

    async def _forward_request(self, request: Request, address: str, target: str, send: Send) -> None:
        headers = [(name, value) for name, value in request.headers.raw if name.decode() not in HOP_BY_HOP]
        url, exactly = f"http://{'worker' if _is_unix(address) else address}", {"target": target.encode()}
        is_image = request.method == "POST" and request.scope["path"].endswith("/images")
        try:
            body = await body_of(request, pictures.MOST_BYTES if is_image else MAX_EVENT_BYTES)
            asking = httpx2.Request(request.method, url, headers=headers, content=body, extensions=exactly)
            answer = await self.client_for(address).send(asking, stream=True)
        except (HTTPException, BadRequest, httpx2.HTTPError) as error:
            lost = HTTPException(502, "The process that holds this did not answer.")
            refusal = await error_response(request, lost if isinstance(error, httpx2.HTTPError) else error)
            await refusal(request.scope, request.receive, send)
            return
        async with aclosing(answer):
            kept = {name: value for name, value in answer.headers.items() if name not in HOP_BY_HOP}
            await StreamingResponse(answer.aiter_raw(), answer.status_code, kept).stream_response(send)


def _is_unix(address: str) -> bool:
    return address.startswith("/")


def _place(address: str) -> dict[str, Any]:
    """Return the keyword arguments that connect to an address."""
    host, _, port = address.rpartition(":")
    return {"path": address} if _is_unix(address) else {"host": host.strip("[]"), "port": int(port)}


async def _is_listening(address: str) -> bool:
    opening = asyncio.open_unix_connection if _is_unix(address) else asyncio.open_connection
    try:
        _, writer = await asyncio.wait_for(opening(**_place(address)), CONNECT_SECONDS)
    except OSError:
        return False
    writer.close()
    return True


async def _forward_web_socket(client: WebSocket, address: str, target: str) -> bool:
    headers = [
        (name, value)
        for name, value in client.headers.items()
        if name not in (*HOP_BY_HOP, "host") and not name.startswith("sec-websocket")
    ]
    try:
        owner = await (unix_connect if _is_unix(address) else connect)(
            uri=f"ws://{client.headers.get('host', '')}{target}",
            additional_headers=headers,
            user_agent_header=None,
            subprotocols=client.scope["subprotocols"] or None,
            compression=None,
            max_size=None,
            proxy=None,
            open_timeout=HANDSHAKE_SECONDS,
            **_place(address),
        )
    except InvalidStatus as refusal:
        answer = refusal.response
        kept = {name: value for name, value in answer.headers.raw_items() if name.lower() not in HOP_BY_HOP}
        await client.send_denial_response(Response(bytes(answer.body), answer.status_code, kept))
        return True
    except (OSError, ValueError, WebSocketException):
        return False
    async with owner, accepted(client, owner.subprotocol) as socket, asyncio.TaskGroup() as group:
        upward = group.create_task(_copy_to_owner(socket, owner))
        with suppress(ConnectionClosed):
            async for message in owner:
                await socket.send(message if isinstance(message, str) else message.decode())
        upward.cancel()
        with suppress(*GONE):
            code = owner.close_code
            await client.close(code if code in (NORMAL, REFUSED) else OWNER_LOST, owner.close_reason)
    return True


async def _copy_to_owner(socket: Socket, owner: ClientConnection) -> None:
    try:
        with suppress(ConnectionClosed):
            while (message := await socket.receive()) is not None:
                await owner.send(message)
            await owner.close()
    except LineLost:
        owner.transport.abort()  # a proper close would be recorded as a hang-up

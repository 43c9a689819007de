"""Passes a request or a WebSocket on to another replica, which checks it as if it had come directly."""

import asyncio
from contextlib import aclosing, suppress
from urllib.parse import quote

import httpx2
from fastapi import HTTPException, Request, Response, WebSocket
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from voice_server.errors import BadRequest
from voice_server.server.requests import body_of, error_response
from voice_server.server.web_socket import accepted
from voice_server.transports.openai.wire import MAX_EVENT_BYTES
from voice_server.transports.sockets import Socket

CONNECT_SECONDS, ANSWER_SECONDS = 2, 30
HOP_BY_HOP = ("connection", "content-length", "date", "keep-alive", "server", "transfer-encoding", "upgrade")


class Relay:
    """Forwards HTTP requests and WebSockets to other replicas."""

    def __init__(self) -> None:
        timeout = httpx2.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS)
        self._http = httpx2.AsyncClient(trust_env=False, timeout=timeout)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def forward(self, address: str, scope: Scope, receive: Receive, send: Send) -> bool:
        """Forward a request to the replica at `address`, and send back its answer.

        Return False, with nothing read, if that replica has died. Only the store can answer then.
        """
        if not await _is_listening(address):
            return False
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        target = f"{quote(path)}?{quote(scope['query_string'], safe='=&%+')}"
        if scope["type"] == "websocket":
            await _forward_web_socket(WebSocket(scope, receive, send), address, target)
        else:
            await self._forward_request(Request(scope, receive), f"http://{address}{target}", send)
        return True

    async def _forward_request(self, request: Request, url: str, send: Send) -> None:
        headers = [(name, value) for name, value in request.headers.raw if name.decode() not in HOP_BY_HOP]
        try:
            body = await body_of(request, MAX_EVENT_BYTES)
            asking = self._http.build_request(request.method, url, headers=headers, content=body)
            answer = await self._http.send(asking, stream=True)
        except (HTTPException, BadRequest, httpx2.HTTPError) as error:
            lost = HTTPException(502, "The replica that holds this did not answer.")
            refusal = await error_response(request, lost if isinstance(error, httpx2.HTTPError) else error)
            await refusal(request.scope, request.receive, send)
            return
        async with aclosing(answer):
            kept = {name: value for name, value in answer.headers.items() if name not in HOP_BY_HOP}
            await StreamingResponse(answer.aiter_raw(), answer.status_code, kept).stream_response(send)


async def _is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(host.strip("[]"), port), CONNECT_SECONDS)
    except OSError:
        return False
    writer.close()
    return True


async def _forward_web_socket(client: WebSocket, address: str, target: str) -> None:
    host, _, port = address.rpartition(":")
    own = (*HOP_BY_HOP, "host", "user-agent")
    headers = [
        (name, value)
        for name, value in client.headers.items()
        if name not in own and not name.startswith("sec-websocket")
    ]
    try:
        owner = await connect(
            f"ws://{client.headers.get('host', address)}{target}",
            host=host.strip("[]"),
            port=int(port),
            additional_headers=headers,
            subprotocols=client.scope["subprotocols"] or None,
            compression=None,
            max_size=None,
            proxy=None,
        )
    except InvalidStatus as refusal:
        answer = refusal.response
        await client.send_denial_response(Response(bytes(answer.body), answer.status_code))
        return
    async with owner, accepted(client, owner.subprotocol) as socket, asyncio.TaskGroup() as group:
        upward = group.create_task(_copy_to_owner(socket, owner))
        with suppress(ConnectionClosed):
            async for message in owner:
                await socket.send(message if isinstance(message, str) else message.decode())
        upward.cancel()


async def _copy_to_owner(socket: Socket, owner: ClientConnection) -> None:
    with suppress(ConnectionClosed):
        while (message := await socket.receive()) is not None:
            await owner.send(message)
        await owner.close()

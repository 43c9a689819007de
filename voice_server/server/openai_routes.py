"""The routes of OpenAI's Realtime and Live APIs."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response, WebSocket
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse

from voice_server.audio.frames import Samples
from voice_server.call.call import Call
from voice_server.call.inputs import HangUp
from voice_server.journal.events import CALLER_HUNG_UP
from voice_server.json_input import parse_object
from voice_server.server.auth import Auth, credential_of
from voice_server.server.call_manager import CallManager
from voice_server.server.identity import Identity
from voice_server.server.requests import body_of, location, offer_in, parts_of, type_of
from voice_server.server.tokens import Token
from voice_server.server.web_socket import accepted
from voice_server.transports.openai.client_secrets import SECRET_PREFIX, ClientSecrets
from voice_server.transports.openai.live import LiveSession
from voice_server.transports.openai.live_config import read_config
from voice_server.transports.openai.realtime import RealtimeSession
from voice_server.transports.openai.realtime_config import SessionConfig, updated
from voice_server.transports.openai.session import Session
from voice_server.transports.openai.wire import MAX_EVENT_BYTES, Refusal, unsupported
from voice_server.transports.webrtc.connection import Connection
from voice_server.transports.webrtc.offer import Offer, read_offer


class _Sessions:
    """The live Realtime and Live sessions, by call id."""

    def __init__(self, call_manager: CallManager, auth: Auth) -> None:
        self._call_manager, self._auth = call_manager, auth
        self._live: dict[str, Session] = {}

    def find(self, call_id: str, kind: type[Session]) -> Session:
        if not isinstance(session := self._live.get(call_id), kind):
            raise HTTPException(404, f"There is no live session {call_id[:64]!r}.")
        return session

    def start(self, session: Session) -> None:
        self._live[call_id := session.call.id] = session
        running = self._call_manager.attach(session.call, session.run())
        running.add_done_callback(lambda _: self._live.pop(call_id))

    async def serve(self, session: Session, web_socket: WebSocket) -> None:
        async def serve() -> None:
            async with accepted(web_socket, "realtime") as socket:
                await session.serve(socket)

        self.start(session)
        await self._call_manager.attach(session.call, serve())

    async def serve_sideband(self, call_id: str, kind: type[Session], web_socket: WebSocket) -> None:
        session, from_back_end = self.find(call_id, kind), await self._auth.is_back_end(web_socket)
        async with accepted(web_socket, "realtime") as socket:
            await session.serve_sideband(socket, from_back_end=from_back_end)

    async def answer(
        self, request: Request, session: Session, offer: Offer, hear: Callable[[Samples], None]
    ) -> str:
        with self._call_manager.offers.answering(session.call, request):
            connection = Connection(
                session.call, self._call_manager.settings, offer, None, session.serve, hear
            )
            answer = await connection.answer()
        self.start(session)
        self._call_manager.attach(session.call, connection.run())
        return answer

    async def control(self, call_id: str, kind: type[Session], action: str) -> Response:
        presence = self._call_manager.presence
        if action == "hangup" and call_id not in self._live and await presence.is_elsewhere(call_id):
            await presence.hang_up(call_id)
            return Response()
        call = self.find(call_id, kind).call
        if action != "hangup":
            raise unsupported(f"{action[:40]!r} on a call")
        call.send(HangUp(CALLER_HUNG_UP))
        return Response()


def openai_routes(call_manager: CallManager, auth: Auth) -> APIRouter:
    sessions, secrets = _Sessions(call_manager, auth), ClientSecrets()

    async def read_client_secret(connection: HTTPConnection) -> None:
        connection.state.client_secret = None
        if (key := credential_of(connection)).startswith(SECRET_PREFIX):
            if not (grant := await secrets.grant_of(key, call_manager.ready())):
                raise HTTPException(401, "The client secret is unknown, or has expired.")
            connection.state.client_secret = grant.config
            connection.state.voice_minter = Identity(**grant.minter)

    def config_of(connection: HTTPConnection) -> SessionConfig:
        config = connection.state.client_secret or SessionConfig()
        return updated(config, {"model": connection.query_params.get("model") or config.model})

    @asynccontextmanager
    async def admitted(connection: HTTPConnection, protocol: str) -> AsyncIterator[Call]:
        await auth.count_offer(connection)
        async with auth.admitted(connection, protocol, "duplex" if protocol == "live" else None) as call:
            yield call

    routes = APIRouter(prefix="/v1", dependencies=[Depends(read_client_secret)])
    for_callers, for_makers = [Depends(auth.callers)], [Depends(auth.makers)]

    @routes.post("/realtime/client_secrets", dependencies=for_callers)
    async def mint(request: Request) -> Response:
        if request.state.client_secret or isinstance(minter := request.state.voice_identity, Token):
            raise HTTPException(401, "A client secret or a token cannot make another.")
        return JSONResponse(await secrets.mint(await _json_in(request), asdict(minter), call_manager.ready()))

    @routes.websocket("/realtime")
    async def realtime_socket(web_socket: WebSocket, call_id: str = "") -> None:
        if call_id:
            await auth.makers(web_socket, call_id)
            return await sessions.serve_sideband(call_id, RealtimeSession, web_socket)
        await auth.callers(web_socket)
        from_back_end = await auth.is_back_end(web_socket)
        async with admitted(web_socket, "realtime") as call:
            session = RealtimeSession(
                call, config_of(web_socket), on_socket=True, from_back_end=from_back_end
            )
        return await sessions.serve(session, web_socket)

    @routes.post("/realtime/calls", dependencies=for_callers)
    async def realtime_call(request: Request) -> Response:
        config = config_of(request)
        if type_of(request) == "multipart/form-data":
            parts = await parts_of(request, MAX_EVENT_BYTES)
            offer = read_offer(parts.get("sdp", b""))
            config = updated(config, parse_object(parts.get("session", b"{}"), "session", MAX_EVENT_BYTES))
        else:
            offer = await offer_in(request)
        async with admitted(request, "realtime") as call:
            session = RealtimeSession(call, config, on_socket=False, from_back_end=False)
            answer = await sessions.answer(request, session, offer, session.input.hear)
        return Response(answer, 201, location(request, f"/v1/realtime/calls/{call.id}"), "application/sdp")

    @routes.post("/realtime/calls/{call_id}/{action}", dependencies=for_makers)
    async def control_realtime(call_id: str, action: str) -> Response:
        return await sessions.control(call_id, RealtimeSession, action)

    @routes.websocket("/live/sessions", dependencies=for_callers)
    async def live_socket(web_socket: WebSocket) -> None:
        from_back_end = await auth.is_back_end(web_socket)
        async with admitted(web_socket, "live") as call:
            session = LiveSession(call, call_manager.settings.max_call_seconds, from_back_end=from_back_end)
        await sessions.serve(session, web_socket)

    @routes.websocket("/live/sessions/{call_id}/attach", dependencies=for_makers)
    async def live_sideband(web_socket: WebSocket, call_id: str) -> None:
        await sessions.serve_sideband(call_id, LiveSession, web_socket)

    @routes.post("/live/sessions", dependencies=for_callers)
    async def live_call(request: Request) -> Response:
        match fields := await _json_in(request):
            case {"transport": {"type": "webrtc", "sdp": str(sdp)}}:
                offer, config = read_offer(sdp.encode(errors="replace")), read_config(fields.get("session"))
            case _:
                raise Refusal("invalid_value", "transport must be webrtc, with an sdp offer.", "transport")
        from_back_end = await auth.is_back_end(request)
        async with admitted(request, "live") as call:
            session = LiveSession(
                call, call_manager.settings.max_call_seconds, config, from_back_end=from_back_end
            )
            answer = await sessions.answer(request, session, offer, session.hear)
        return JSONResponse({"session": {"id": call.id}, "transport": {"type": "webrtc", "sdp": answer}}, 201)

    @routes.api_route("/live/sessions/{call_id}/{action}", methods=["GET", "POST"], dependencies=for_makers)
    async def control_live(request: Request, call_id: str, action: str) -> Response:
        return await sessions.control(
            call_id, LiveSession, action if request.method == "POST" else f"GET {action}"
        )

    return routes


async def _json_in(request: Request) -> dict[str, Any]:
    return parse_object(await body_of(request, MAX_EVENT_BYTES) or b"{}", "body", MAX_EVENT_BYTES)

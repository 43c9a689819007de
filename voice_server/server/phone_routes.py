"""The routes that Twilio calls, and the route that dials out."""

from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response, WebSocket
from fastapi.responses import JSONResponse

from voice_server.call.numbers import allowed_destination
from voice_server.json_input import MAX_MESSAGE_BYTES, parse_object
from voice_server.server.auth import Auth
from voice_server.server.phones import Phones
from voice_server.server.requests import body_of, location, metadata_in, own_path, require_type
from voice_server.server.web_socket import accepted
from voice_server.settings import Settings
from voice_server.tools.call_control import CallError

if TYPE_CHECKING:
    from voice_server.transports.twilio.phone import TwilioPhone

UNSIGNED = "Twilio's signature is missing or wrong. Check twilio_auth_token and public_url."


def phone_routes(phones: Phones, settings: Settings, auth: Auth) -> APIRouter:
    routes = APIRouter()

    def twilio() -> "TwilioPhone":
        if not phones.twilio:
            raise HTTPException(403, "Twilio is off: the server has no twilio_auth_token.")
        return phones.twilio

    async def signed_fields(request: Request) -> dict[str, str]:
        body = (await body_of(request, MAX_MESSAGE_BYTES)).decode(errors="replace")
        fields, query = dict(parse_qsl(body, keep_blank_values=True)), request.scope["query_string"]
        path = own_path(request) + (f"?{query.decode('latin-1')}" if query else "")
        if not twilio().signed(path, fields, request.headers):
            raise HTTPException(403, UNSIGNED)
        return fields

    @routes.post("/twilio/voice")
    async def answer(request: Request, attempt: str = "") -> Response:
        fields = await signed_fields(request)
        return Response(await twilio().twiml_for(fields, attempt), media_type="text/xml")

    @routes.post("/twilio/status")
    async def note_end(request: Request, attempt: str = "") -> Response:
        fields = await signed_fields(request)
        twilio().note_end(fields, attempt)
        return Response(status_code=204)

    @routes.websocket("/twilio/stream")
    @routes.websocket("/twilio/stream/{replica}")
    async def stream(web_socket: WebSocket) -> None:
        if not twilio().signed_handshake(web_socket.headers):
            raise HTTPException(403, UNSIGNED)
        async with accepted(web_socket) as socket:
            await twilio().serve_stream(socket)

    @routes.post("/dial", dependencies=[Depends(auth.operators)])
    async def dial(request: Request) -> Response:
        require_type(request, "application/json", "the destination")
        fields = parse_object(await body_of(request, MAX_MESSAGE_BYTES), "request")
        try:
            destination = allowed_destination(fields.get("to"), settings.allowed_destinations)
        except CallError as error:
            raise HTTPException(403, str(error)) from None
        try:
            call = await phones.dial(destination, fields.get("via"), metadata_in(fields))
        except CallError as error:
            raise HTTPException(502, str(error)) from None
        return JSONResponse({"id": call.id}, 201, location(request, f"/calls/{call.id}"))

    return routes

"""The routes that a client uses before its call: tokens, pipelines, and STUN and TURN servers."""

from contextlib import suppress

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from voice_server.call.pipeline import pipeline_named
from voice_server.engines.plugins import installed
from voice_server.errors import VoiceServerError
from voice_server.json_input import MAX_MESSAGE_BYTES, parse_object
from voice_server.server.auth import Auth
from voice_server.server.requests import body_of, caller_in, metadata_in
from voice_server.server.tokens import USUAL_SECONDS
from voice_server.settings import Settings
from voice_server.transports.webrtc.peer import ice_servers

NOT_TO_BE_KEPT = {"Cache-Control": "no-store"}


def access_routes(settings: Settings, auth: Auth) -> APIRouter:
    routes = APIRouter()

    @routes.post("/tokens", dependencies=[Depends(auth.operators)])
    async def mint(request: Request) -> Response:
        if not auth.tokens:
            raise HTTPException(404, "Tokens need a server with VOICE_SERVER_API_KEY.")
        fields = parse_object(await body_of(request, MAX_MESSAGE_BYTES) or b"{}", "request")
        token = auth.tokens.mint(caller_in(fields), metadata_in(fields), fields.get("seconds", USUAL_SECONDS))
        return JSONResponse(token, 201, NOT_TO_BE_KEPT)

    @routes.get("/ice-servers", dependencies=[Depends(auth.callers)])
    async def relays() -> Response:
        return JSONResponse({"ice_servers": ice_servers(settings)}, headers=NOT_TO_BE_KEPT)

    @routes.get("/pipelines", dependencies=[Depends(auth.callers)])
    async def pipelines() -> Response:
        available = []
        for name in installed("pipeline"):
            with suppress(VoiceServerError):
                pipeline_named(name, settings)
                available.append(name)
        return JSONResponse({"default": settings.pipeline, "available": available})

    return routes

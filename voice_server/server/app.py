"""The HTTP routes."""

from importlib.resources import files

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from voice_server.engines.plugins import installed
from voice_server.errors import BadRequest, VoiceServerError
from voice_server.journal.commands import MAX_MESSAGE_BYTES, HangUp, parse_command
from voice_server.journal.journal import Journal
from voice_server.server.switchboard import Switchboard, Unavailable
from voice_server.transports.webrtc.offer import MAX_OFFER_BYTES, read_offer

PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'", "Cache-Control": "no-cache"}


def create_app(switchboard: Switchboard) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its pages would load scripts from a CDN
    app.include_router(_call_routes(switchboard))
    app.add_exception_handler(VoiceServerError, _explain)
    if origins := switchboard.settings.allowed_origins:
        methods = ["GET", "POST", "DELETE"]
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=methods, expose_headers=["Location"]
        )
    client = files("voice_server.web_client")
    app.mount("/client", StaticFiles(directory=str(client)))

    @app.get("/")
    async def page() -> Response:
        return FileResponse(str(client / "index.html"), headers=PAGE_HEADERS)

    @app.get("/healthz")
    async def alive() -> Response:
        return JSONResponse({"status": "alive"})

    @app.get("/readyz")
    async def ready() -> Response:
        if not switchboard.ready:
            raise Unavailable("The models are still loading.")
        return JSONResponse({"status": "ready"})

    @app.get("/pipelines")
    async def pipelines() -> Response:
        return JSONResponse({"default": switchboard.settings.pipeline, "available": [*installed("pipeline")]})

    return app


def _call_routes(switchboard: Switchboard) -> APIRouter:
    routes = APIRouter(prefix="/calls")

    def journal_of(call_id: str) -> Journal:
        if not (journal := switchboard.journal(call_id)):
            raise HTTPException(404, f"There is no call {call_id[:64]!r}.")
        return journal

    @routes.post("")
    async def start(request: Request, pipeline: str | None = None) -> Response:
        # A page on another site cannot send this type without asking first.
        if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/sdp":
            raise HTTPException(415, "Send an SDP offer with Content-Type: application/sdp.")
        call, answer = await switchboard.answer(read_offer(await _body(request, MAX_OFFER_BYTES)), pipeline)
        return Response(answer, 201, {"Location": f"/calls/{call.id}"}, "application/sdp")

    @routes.delete("/{call_id}")
    async def hang_up(call_id: str) -> Response:
        journal_of(call_id)
        if call := switchboard.live(call_id):
            call.send(HangUp("The caller hung up."))
        return Response(status_code=204)

    @routes.get("/{call_id}/events")
    async def read_events(call_id: str) -> Response:
        lines = "".join(f"{event.to_json()}\n" for event in journal_of(call_id).events)
        return Response(lines, media_type="application/x-ndjson")

    @routes.post("/{call_id}/events")
    async def send_event(call_id: str, request: Request) -> Response:
        journal_of(call_id)
        command = parse_command(await _body(request, MAX_MESSAGE_BYTES))
        if not (call := switchboard.live(call_id)):
            raise HTTPException(409, "The call has ended.")
        call.send(command)
        return Response(status_code=202)

    return routes


async def _body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body is larger than {limit} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = b""
    try:
        async for chunk in request.stream():
            if len(body := body + chunk) > limit:
                raise too_large
    except ClientDisconnect:
        raise BadRequest("The body was cut off.") from None
    return body


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Unavailable):
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "2"})
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, BadRequest) else 500)

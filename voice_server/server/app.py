"""The HTTP routes."""

from importlib.resources import files

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from voice_server.engines.plugins import installed
from voice_server.errors import BadRequest, Unavailable, VoiceServerError
from voice_server.journal.commands import MAX_MESSAGE_BYTES, HangUp, parse_command
from voice_server.server.inspector_routes import inspector_routes
from voice_server.server.requests import CALLER_HEADER, body_of, caller_of, require_type
from voice_server.server.switchboard import Switchboard
from voice_server.server.task_routes import task_routes
from voice_server.transports.webrtc.offer import MAX_OFFER_BYTES, read_offer

PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'", "Cache-Control": "no-cache"}


def create_app(switchboard: Switchboard) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its pages would load scripts from a CDN
    app.include_router(_call_routes(switchboard))
    app.include_router(task_routes(switchboard))
    app.include_router(inspector_routes(switchboard))
    app.add_exception_handler(VoiceServerError, _explain)
    if origins := switchboard.settings.allowed_origins:
        methods = ["GET", "POST", "DELETE"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=methods,
            allow_headers=[CALLER_HEADER],
            expose_headers=["Location"],
        )
    client = files("voice_server.web_client")
    app.mount("/client", StaticFiles(directory=str(client)))

    @app.get("/")
    async def page() -> Response:
        return FileResponse(str(client / "index.html"), headers=PAGE_HEADERS)

    @app.get("/inspector")
    async def inspector() -> Response:
        return FileResponse(str(client / "inspector.html"), headers=PAGE_HEADERS)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(switchboard.observers.metrics.exposition(), media_type="text/plain; version=0.0.4")

    @app.get("/healthz")
    async def alive() -> Response:
        return JSONResponse({"status": "alive"})

    @app.get("/readyz")
    async def ready() -> Response:
        switchboard.ready()
        return JSONResponse({"status": "ready"})

    @app.get("/pipelines")
    async def pipelines() -> Response:
        return JSONResponse({"default": switchboard.settings.pipeline, "available": [*installed("pipeline")]})

    return app


def _call_routes(switchboard: Switchboard) -> APIRouter:
    routes = APIRouter(prefix="/calls")

    async def journal_of(call_id: str) -> list[str]:
        if not (journal := await switchboard.journal(call_id)):
            raise HTTPException(404, f"There is no call {call_id[:64]!r}.")
        return journal

    @routes.post("")
    async def start(request: Request, pipeline: str | None = None) -> Response:
        require_type(request, "application/sdp", "an SDP offer")
        offer = read_offer(await body_of(request, MAX_OFFER_BYTES))
        call, answer = await switchboard.answer(offer, pipeline, caller_of(request))
        return Response(answer, 201, {"Location": f"/calls/{call.id}"}, "application/sdp")

    @routes.delete("/{call_id}")
    async def hang_up(call_id: str) -> Response:
        if call := switchboard.live(call_id):
            call.send(HangUp("The caller hung up."))
        else:
            await journal_of(call_id)
        return Response(status_code=204)

    @routes.get("/{call_id}/events")
    async def read_events(call_id: str) -> Response:
        lines = "".join(f"{event}\n" for event in await journal_of(call_id))
        return Response(lines, media_type="application/x-ndjson")

    @routes.post("/{call_id}/events")
    async def send_event(call_id: str, request: Request) -> Response:
        message = await body_of(request, MAX_MESSAGE_BYTES)
        if not (call := switchboard.live(call_id)):
            await journal_of(call_id)
            raise HTTPException(409, "The call has ended.")
        call.send(parse_command(message))
        return Response(status_code=202)

    return routes


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Unavailable):
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "2"})
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, BadRequest) else 500)

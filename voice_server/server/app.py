"""The HTTP routes."""

from importlib.resources import files

from fastapi import Depends, FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.requests import HTTPConnection
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from voice_server.engines.plugins import installed
from voice_server.errors import BadRequest, CallRefused, Unavailable, VoiceServerError
from voice_server.server.call_routes import call_routes
from voice_server.server.gate import Gate, own_path
from voice_server.server.inspector_routes import inspector_routes
from voice_server.server.openai_routes import openai_routes
from voice_server.server.phone_routes import phone_routes
from voice_server.server.phones import Phones
from voice_server.server.switchboard import Switchboard
from voice_server.server.task_routes import task_routes
from voice_server.transports.openai.wire import error_of

PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'", "Cache-Control": "no-cache"}


def create_app(switchboard: Switchboard, phones: Phones, gate: Gate) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its pages would load scripts from a CDN
    app.include_router(call_routes(switchboard, gate))
    app.include_router(openai_routes(switchboard, gate))
    app.include_router(phone_routes(phones, switchboard.settings, gate))
    app.include_router(task_routes(switchboard, gate))
    app.include_router(inspector_routes(switchboard, gate))
    app.add_exception_handler(VoiceServerError, _explain)
    app.add_exception_handler(HTTPException, _explain)
    if origins := switchboard.settings.allowed_origins:
        methods = ["GET", "POST", "PUT", "DELETE"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=methods,
            allow_headers=["*"],
            expose_headers=["Location"],
        )
    client = files("voice_server.web_client")
    app.mount("/client", StaticFiles(directory=str(client)))

    @app.get("/")
    async def page() -> Response:
        return FileResponse(str(client / "index.html"), headers=PAGE_HEADERS)

    @app.get("/dialler")
    async def dialler() -> Response:
        return FileResponse(str(client / "dialler.html"), headers=PAGE_HEADERS)

    @app.get("/inspector")
    async def inspector() -> Response:
        return FileResponse(str(client / "inspector.html"), headers=PAGE_HEADERS)

    @app.get("/metrics", dependencies=[Depends(gate.services)])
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


async def _explain(connection: HTTPConnection, error: Exception) -> Response:
    status, headers = 400 if isinstance(error, BadRequest) else 500, None
    if isinstance(error, HTTPException):
        status, headers, error = error.status_code, error.headers, BadRequest(error.detail)
    elif isinstance(error, CallRefused):
        status, error = 403, BadRequest(str(error))
    elif isinstance(error, Unavailable):
        status, headers = 503, {"Retry-After": "2"}
    is_openai = own_path(connection).startswith("/v1/")
    return JSONResponse({"error": error_of(error)} if is_openai else {"detail": str(error)}, status, headers)

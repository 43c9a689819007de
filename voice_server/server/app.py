"""Builds the FastAPI application from its routes, middleware and pages."""

from importlib.resources import files

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from voice_server.errors import VoiceServerError
from voice_server.server.access_routes import access_routes
from voice_server.server.auth import Auth
from voice_server.server.call_manager import CallManager
from voice_server.server.call_routes import call_routes
from voice_server.server.inspector_routes import inspector_routes
from voice_server.server.openai_routes import openai_routes
from voice_server.server.origin import OriginMiddleware
from voice_server.server.phone_routes import phone_routes
from voice_server.server.phones import Phones
from voice_server.server.requests import error_response
from voice_server.server.task_routes import task_routes

PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'", "Cache-Control": "no-cache"}


def create_app(call_manager: CallManager, phones: Phones, auth: Auth, *, mounted: bool) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its pages would load scripts from a CDN
    app.include_router(call_routes(call_manager, auth))
    app.include_router(openai_routes(call_manager, auth))
    app.include_router(phone_routes(phones, call_manager.settings, auth))
    app.include_router(task_routes(call_manager, auth))
    app.include_router(inspector_routes(call_manager, auth))
    app.include_router(access_routes(call_manager.settings, auth))
    for kind in (VoiceServerError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, error_response)
    if origins := call_manager.settings.allowed_origins:
        methods = ["GET", "POST", "PUT", "DELETE"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=methods,
            allow_headers=["*"],
            expose_headers=["Location", "Retry-After"],
        )
    app.add_middleware(
        OriginMiddleware, settings=call_manager.settings, mounted=mounted, only_twilio=auth.serves_only_twilio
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

    @app.get("/metrics", dependencies=[Depends(auth.operators)])
    async def metrics() -> Response:
        status = await call_manager.server_status()
        text = call_manager.observers.metrics.exposition(len(status.live), status.limit, status.degraded)
        return Response(text, media_type="text/plain; version=0.0.4")

    @app.get("/healthz")
    async def alive() -> Response:
        return JSONResponse({"status": "alive"})

    @app.get("/readyz")
    async def ready() -> Response:
        if not (status := await call_manager.server_status()).limit:
            call_manager.accepting()  # it raises the reason
        body = {"status": "ready", "calls": len(status.live), "limit": status.limit}
        cause = call_manager.backend and call_manager.backend.database.health.public_cause
        faults = {"degraded": status.degraded, "store": cause}
        return JSONResponse(body | {name: fault for name, fault in faults.items() if fault})

    return app

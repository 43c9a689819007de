"""One whole server, as a Ray Serve replica."""

import asyncio
import logging
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import Any

import ray
from starlette.types import ASGIApp, Receive, Scope, Send

from voice_server.cli.agent_file import load_agent, source_of
from voice_server.cluster.directory import Directory
from voice_server.engines.engines import Engines
from voice_server.errors import VoiceServerError
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.call_manager import calls_begun
from voice_server.server.collector import freeze_loaded
from voice_server.server.relay import Relay
from voice_server.server.service import Service
from voice_server.server.serving import listen, routing
from voice_server.server.tags import new_tag
from voice_server.settings import Settings
from voice_server.telemetry.logs import set_up_logging

log = logging.getLogger("voice_server")


class Replica:
    """Serves calls, and forwards a request about another replica's call or task to that replica."""

    async def __init__(self, agent_file: str, chosen: dict[str, Any]) -> None:  # type: ignore[misc]
        self._stack = stack = AsyncExitStack()
        # Other replicas reach this one on a port of its own, also while Ray sends it nothing more.
        own_port: dict[str, Any] = {"host": ray.util.get_node_ip_address(), "port": 0}  # type: ignore[no-untyped-call]
        settings = Settings(**chosen | own_port)
        _check(settings)
        set_up_logging(as_json=settings.log_format == "json")
        resolver, source = AgentResolver(load_agent(Path(agent_file))), source_of(Path(agent_file))
        engines = Engines.chosen_by(settings, resolver.likely)
        await asyncio.to_thread(engines.fetch)
        self._service = service = Service(resolver, source, engines, settings, tag=new_tag())
        listener = stack.enter_context(listen(settings))
        await stack.enter_async_context(routing(service.app, listener, settings))
        await stack.enter_async_context(service.running())
        self._directory = Directory(service.call_manager.ready(), *listener.getsockname()[:2])
        await stack.enter_async_context(self._directory.registered())
        self._relay = await stack.enter_async_context(aclosing(Relay()))
        freeze_loaded()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:  # uvicorn misreads a method
            await self._serve(scope, receive, send)

        return app

    async def record_autoscaling_stats(self) -> dict[str, int]:
        """Return the figures of `/readyz`, which Ray collects for the autoscaling policy."""
        status = self._service.call_manager.status()
        return {"calls": len(status.live), "limit": status.limit}

    async def __del__(self) -> None:
        """Drain the calls and shut down.

        Ray has waited for the calls that it knows of, but one may have come through another replica.
        """
        if service := getattr(self, "_service", None):
            await service.call_manager.drain(service.call_manager.settings.drain_seconds)
        await self._stack.aclose()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            owner = await self._directory.owner_of(scope)
            if owner and await self._relay.forward(owner, scope, receive, send):
                return
        calls_begun.set(begun := list[asyncio.Task[None]]())
        await self._service.app(scope, receive, send)
        # The response has gone. Ray counts the request, and spares the replica, until the call ends.
        if begun:
            await asyncio.wait(begun)


def _check(settings: Settings) -> None:
    if not settings.database_url:
        raise VoiceServerError("Replicas share one PostgreSQL: set VOICE_SERVER_DATABASE_URL on every node.")
    if not (settings.api_key or settings.allow_no_key):
        raise VoiceServerError("Set VOICE_SERVER_API_KEY on every node, or allow_no_key.")
    if settings.sip_port or settings.tls_certificate:
        raise VoiceServerError(
            "Ray routes no SIP, and its own proxy ends TLS: unset sip_port and tls_certificate."
        )

"""Runs the server: listens at once, takes calls when the models are warm, and hangs up before it exits."""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import uvicorn
from fastapi import FastAPI

from voice_server.call.roster import Roster
from voice_server.engines.engines import Engines
from voice_server.errors import VoiceServerError
from voice_server.server.gate import Gate
from voice_server.server.service import Service
from voice_server.settings import Settings
from voice_server.transports.openai.wire import MAX_AUDIO_EVENT_BYTES


class _Http(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them, so that calls end before the routes do


def listen(settings: Settings) -> socket.socket:
    """Also tries the media address, so that a wrong one shows now and not at the first call."""
    if address := settings.media_address:
        try:
            with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
                probe.bind((address, 0))
        except OSError:
            raise VoiceServerError(f"media_address: {address} is not an address of this machine.") from None
    try:
        listener = socket.create_server((settings.host, settings.port), family=_family(settings.host))
    except OSError as error:
        cause = str(error.strerror).split(" (")[0]
        raise VoiceServerError(
            f"Cannot listen on {settings.host} port {settings.port}: {cause}. Change --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@asynccontextmanager
async def serving(
    roster: Roster, name: str, engines: Engines, settings: Settings, listener: socket.socket
) -> AsyncIterator[str]:
    """Yields the server's address once it is ready."""
    service = Service(roster, name, engines, settings, Gate())
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    async with _routing(service.app, listener), service.running():
        yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


@asynccontextmanager
async def _routing(app: FastAPI, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        log_level="warning",
        log_config=None,
        proxy_headers=False,
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=MAX_AUDIO_EVENT_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=2,
    )
    routes = asyncio.create_task((http := _Http(config)).serve([listener]))
    try:
        yield
    finally:
        http.should_exit = True
        await routes


async def serve(
    roster: Roster,
    name: str,
    engines: Engines,
    settings: Settings,
    listener: socket.socket,
    once_ready: Callable[[str], Coroutine[Any, Any, None]],
) -> None:
    """Until it is cancelled or gets SIGTERM."""
    stop = asyncio.Event()
    with suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with serving(roster, name, engines, settings, listener) as url:
        gc.freeze()  # a full collection over all that is loaded would hold up audio for a tenth of a second
        async with asyncio.TaskGroup() as group:
            beside = group.create_task(once_ready(url))
            await stop.wait()
            beside.cancel()

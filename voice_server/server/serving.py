"""Runs the server: listens at once, takes calls when the models are warm, and drains before it exits."""

import asyncio
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from voice_server.errors import VoiceServerError
from voice_server.hosts import is_loopback
from voice_server.server.auth import Exposure, exposure_of
from voice_server.server.collector import freeze_loaded
from voice_server.server.http_connections import HttpConnection
from voice_server.server.service import Service
from voice_server.server.thread_pool import keep_name_lookups_apart
from voice_server.settings import Settings
from voice_server.transports.openai.wire import MAX_AUDIO_EVENT_BYTES
from voice_server.transports.sockets import MOST_UNSENT_BYTES

MOST_FRAGMENTS = 20_000  # of one message
PING_SECONDS, PONG_SECONDS = 10, 25
DROP_SECONDS = 10  # in which a client may still read the end of a call


class _WebSockets(WebSocketsSansIOProtocol):
    """Drops a connection whose client does not read. Uvicorn would wait for ever to send it the rest."""

    def keepalive_timeout(self) -> None:
        super().keepalive_timeout()
        self.transport.abort()

    def handle_cont(self, event: Frame) -> None:
        if len(self.frames) < MOST_FRAGMENTS:
            super().handle_cont(event)
        else:  # empty ones would never reach the limit on size
            self.transport.abort()

    def handle_ping(self) -> None:
        super().handle_ping()
        if self.transport.get_write_buffer_size() > MOST_UNSENT_BYTES:
            self.transport.abort()

    def on_task_complete(self, task: asyncio.Task[None]) -> None:
        super().on_task_complete(task)
        if not self.disconnected and self.transport.get_write_buffer_size():
            self.loop.call_later(DROP_SECONDS, self.transport.abort)


class _Http(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them, so that calls end before the routes do


def listen(settings: Settings) -> socket.socket:
    """Check the network settings, and return the listening socket.

    The media address is tried too, so that a wrong one shows now and not at the first call.
    """
    check_exposure(settings)
    check_certificate(settings)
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


def check_exposure(settings: Settings) -> None:
    if exposure_of(settings) is Exposure.LOCAL and not is_loopback(settings.host):
        raise VoiceServerError(
            f"Listening on {settings.host or 'every address'} would let anyone in. "
            "Set VOICE_SERVER_API_KEY, or pass --allow-no-key true."
        )


def check_certificate(settings: Settings) -> None:
    if settings.tls_certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                settings.tls_certificate, settings.tls_key, ""
            )
        except OSError as error:
            cause = (
                "they are not a PEM certificate and its key"
                if isinstance(error, ssl.SSLError)
                else error.strerror
            )
            raise VoiceServerError(f"Cannot use tls_certificate and tls_key: {cause}.") from None


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@asynccontextmanager
async def serving(service: Service, listener: socket.socket) -> AsyncIterator[str]:
    """Run the routes and the service, and yield the server's URL once it is ready."""
    settings = service.call_manager.settings
    async with routing(service.app, listener, settings), service.running():
        yield url_of(listener, settings)


def url_of(listener: socket.socket, settings: Settings) -> str:
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    scheme = "https" if settings.tls_certificate else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


@asynccontextmanager
async def routing(app: ASGIApp, listener: socket.socket, settings: Settings) -> AsyncIterator[None]:
    """Serve `app` on `listener` within the block."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        log_config=None,
        forwarded_allow_ips=settings.trusted_proxies,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        http=HttpConnection,
        interface="asgi3",  # it takes a method for the older interface
        lifespan="off",
        ws=_WebSockets,
        ws_max_size=MAX_AUDIO_EVENT_BYTES,
        ws_ping_interval=PING_SECONDS,
        ws_ping_timeout=PONG_SECONDS,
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
    service: Service, listener: socket.socket, once_ready: Callable[[str], Coroutine[Any, Any, None]]
) -> None:
    """Serve until SIGTERM, and then drain.

    Cancelling it hangs up at once. So does a second SIGTERM, which also abandons any running actions.
    """
    signals, call_manager, times = asyncio.Queue[None](), service.call_manager, count()

    def on_signal() -> None:
        signals.put_nowait(None)
        if next(times):
            call_manager.hurried.set()

    with suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, on_signal)
    keep_name_lookups_apart()
    async with serving(service, listener) as url:
        freeze_loaded()
        async with asyncio.TaskGroup() as group:
            beside = group.create_task(once_ready(url))
            await signals.get()
            draining = group.create_task(call_manager.drain(call_manager.settings.drain_seconds))
            draining.add_done_callback(lambda _: signals.put_nowait(None))
            await signals.get()
            beside.cancel()
            draining.cancel()

"""Runs one worker's server, and obeys its parent."""

import asyncio
import json
import shutil
import signal
import socket
from contextlib import aclosing, suppress
from pathlib import Path

from voice_server.errors import VoiceServerError
from voice_server.server.collector import freeze_loaded
from voice_server.server.service import Service
from voice_server.server.serving import routing, url_of
from voice_server.server.thread_pool import keep_name_lookups_apart
from voice_server.workers.assignment import DRAIN, HURRY
from voice_server.workers.others import Others
from voice_server.workers.routing import Router


class Worker:
    """One of the processes that serve a shared socket. It hangs up and exits if its parent dies."""

    def __init__(self, service: Service, others: Others, listener: socket.socket) -> None:
        self._service, self._others, self._listener = service, others, listener
        self._manager, self._router = service.call_manager, Router(service, others)
        self._path = Path(others.addresses[self._manager.tag])
        self._told_to_drain, self._is_orphan = asyncio.Event(), False
        self._waiting: asyncio.Task[None] | None = None  # once it is ready

    async def run(self, parent: socket.socket) -> None:
        # A service manager may signal every process. The parent counts the signals, and this does not.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._told_to_drain.set)
        keep_name_lookups_apart()
        reader, writer = await asyncio.open_connection(sock=parent.dup())
        serving = asyncio.create_task(self._serve(writer))
        obeying = asyncio.create_task(self._obey(reader, serving))
        with suppress(asyncio.CancelledError):
            await serving
        obeying.cancel()
        if self._is_orphan:
            shutil.rmtree(self._path.parent, ignore_errors=True)

    async def _obey(self, reader: asyncio.StreamReader, serving: asyncio.Task[None]) -> None:
        while not self._is_orphan:
            order = b""
            with suppress(ConnectionError):
                order = await reader.read(1)
            self._is_orphan = not order
            if order == HURRY:
                self._manager.hurried.set()
            if order == DRAIN and self._waiting:
                self._told_to_drain.set()
            elif not (stopped := self._waiting or serving).cancelling():
                stopped.cancel()

    async def _serve(self, parent: asyncio.StreamWriter) -> None:
        settings, router = self._manager.settings, self._router
        plain = settings.model_copy(update={"tls_certificate": None, "tls_key": None, "trusted_proxies": []})
        async with (
            aclosing(self._others.relay),
            routing(router.from_worker, self._own_socket(), plain),
            routing(router.from_client, self._listener, settings),
            self._service.running(),
        ):
            freeze_loaded()
            parent.write(json.dumps({"url": url_of(self._listener, settings)}).encode() + b"\n")
            self._waiting = asyncio.create_task(self._until_drained())
            await asyncio.wait([self._waiting])

    async def _until_drained(self) -> None:
        await self._told_to_drain.wait()
        await self._manager.drain(self._manager.settings.drain_seconds)
        await self._router.until_idle()  # another worker's call may pass through this one

    def _own_socket(self) -> socket.socket:
        self._path.unlink(missing_ok=True)  # of the worker that this one replaces
        own = socket.socket(socket.AF_UNIX)
        try:
            own.bind(str(self._path))
        except OSError as error:
            own.close()
            folder = self._path.parent
            raise VoiceServerError(f"Cannot make a socket in {folder}: {error}. Change TMPDIR.") from None
        return own

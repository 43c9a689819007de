"""The WebSocket to an audio model, which is made again whenever it fails."""

import asyncio
import json
import re
from abc import abstractmethod
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from voice_server.errors import EngineError
from voice_server.hosts import may_use_proxy
from voice_server.speaking.audio_model import AudioModel, AudioModelContext

Json = dict[str, Any]
CONNECT_SECONDS = 5
LONGEST_PAUSE_SECONDS = 30  # between tries
STEADY_SECONDS = 10  # a connection that has lasted this long is made again at once
MOST_UNSENT = 1500  # half a minute of audio
LARGEST_MESSAGE = 16 * 2**20


class SocketModel(AudioModel):
    """An audio model at the far end of a WebSocket. A protocol fills in the messages."""

    def __init__(self, context: AudioModelContext, url: str) -> None:
        self.context, self._events, self._settings = context, context.events, context.active.settings
        self._url = re.sub("^(http|moshi)", "ws", url)
        self._unsent: asyncio.Queue[str | bytes] = asyncio.Queue()

    def send(self, message: Json | bytes) -> None:
        if self._unsent.qsize() == MOST_UNSENT:
            self.give_up("It has stopped reading.")
        elif self._unsent.qsize() < MOST_UNSENT:
            self._unsent.put_nowait(message if isinstance(message, bytes) else json.dumps(message))

    def give_up(self, cause: str) -> None:
        """Close this connection, so that another is made."""
        if self.is_up:
            self.is_up = False
            self._fault.set_result(EngineError(cause))

    @abstractmethod
    def _open(self) -> None:
        """Send what a new connection needs first."""

    @abstractmethod
    def _take(self, message: str | bytes) -> None:
        """Read one of the model's messages, and set `is_up` once it is ready."""

    @abstractmethod
    def _lost(self) -> None:
        """Clear up after a connection has ended."""

    async def run(self) -> None:
        pause, clock, reported = 0.0, self._events.now, ""
        while True:
            since = clock()
            cause = await self._hold_a_connection()
            self.is_up = False
            self._lost()
            steady = clock() - since > STEADY_SECONDS
            if steady or cause != reported:
                self._events.report("audio model", EngineError(reported := cause))
            pause = 0.0 if steady else min(2 * pause + 0.5, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _hold_a_connection(self) -> str:
        """Connect, exchange messages for as long as that works, and return why it ended."""
        key, host = self._settings.audio_model_api_key, urlsplit(self._url).hostname
        self._fault: asyncio.Future[EngineError] = asyncio.get_running_loop().create_future()
        try:
            socket = await connect(
                self._url,
                additional_headers={"Authorization": f"Bearer {key.get_secret_value().strip()}"}
                if key
                else {},
                proxy=may_use_proxy(self._url) or None,
                open_timeout=CONNECT_SECONDS,
                compression=None,
                max_size=LARGEST_MESSAGE,
            )
        except InvalidStatus as refusal:
            return f"{host} refused the connection with {refusal.response.status_code}."
        except Exception as error:
            return f"Cannot reach {host}: {error or type(error).__name__}."
        self._unsent = asyncio.Queue()
        jobs = [
            asyncio.create_task(job)
            for job in (self._receive(socket), self._transmit(socket), self._await_ready())
        ]
        try:
            self._open()
            ends: list[asyncio.Future[Any]] = [self._fault, *jobs]
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            return str((ended := done.pop()).exception() or ended.result() or "It closed the connection.")
        finally:
            for job in jobs:
                job.cancel()
            socket.transport.close()  # a closing handshake would wait for a peer that may have stalled

    async def _receive(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):
            async for message in socket:
                with suppress(ValueError, KeyError, TypeError, AttributeError):  # it is not what we know
                    self._take(message)

    async def _transmit(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):
            while True:
                await socket.send(await self._unsent.get())

    async def _await_ready(self) -> str:
        await asyncio.sleep(CONNECT_SECONDS)
        if self.is_up:
            await asyncio.Event().wait()
        return f"It was not ready within {CONNECT_SECONDS} s."

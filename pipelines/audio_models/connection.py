"""The WebSocket to an audio model, which is made again whenever it fails."""

import asyncio
import json
import os
import re
from abc import abstractmethod
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from voice_server.engines.provider_socket import LARGEST_MESSAGE, ProviderSocket
from voice_server.errors import EngineError
from voice_server.hosts import may_use_proxy
from voice_server.redaction import keep_secret, redacted
from voice_server.speaking.audio_model import AudioModel, AudioModelContext

Json = dict[str, Any]
CONNECT_SECONDS = 5
LONGEST_PAUSE_SECONDS = 30  # between tries
STEADY_SECONDS = 10  # a connection that has lasted this long is made again at once
MOST_UNSENT = 1500  # half a minute of audio
LONGEST_DETAIL = 300  # characters of the model's own words on an error
OPENAI, OPENAI_KEY = ("wss", "api.openai.com"), "OPENAI_API_KEY"


class SocketModel(AudioModel):
    """An audio model at the far end of a WebSocket. A protocol fills in the messages."""

    pong_seconds: float | None = 20  # that a ping may go unanswered

    def __init__(self, context: AudioModelContext, url: str) -> None:
        self.context, self._events, self._settings = context, context.events, context.active.settings
        self._url = re.sub("^(http|moshi)", "ws", url)
        self._key, self._key_source = self._find_key()
        self._unsent: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._ending: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._up_since: float | None = None
        self._reported = ""

    def send(self, message: Json | bytes) -> None:
        if self._unsent.qsize() < MOST_UNSENT:
            self._unsent.put_nowait(message if isinstance(message, bytes) else json.dumps(message))
        elif self.is_up:
            self.reconnect("It has stopped reading.")

    def reconnect(self, cause: str = "") -> None:
        """Close this connection, so that another is made. `cause` is the failure, if it is for one."""
        self.is_up = False
        if not self._ending.done():
            self._ending.set_result(cause)

    def _find_key(self) -> tuple[str, str]:
        """Return the key and where it is set. OpenAI's usual variable counts only at OpenAI's own address."""
        own, setting = self._settings.audio_model_api_key, self._settings.written_as("audio_model_api_key")
        if (key := own.get_secret_value().strip() if own else "") or urlsplit(self._url)[:2] != OPENAI:
            return key, setting
        keep_secret([key := os.environ.get(OPENAI_KEY, "").strip()])
        return key, OPENAI_KEY if key else f"{OPENAI_KEY} or {setting}"

    def _ready(self) -> None:
        if not (self.is_up or self._ending.done()):
            self.is_up, self._up_since = True, self._events.now()

    def _report(self, cause: str) -> None:
        """Report a failure, unless it is the last one again and the model has not worked since."""
        if cause != self._reported:
            self._reported = cause
            self._events.report("audio model", EngineError(cause))

    def _take_error(self, error: Json, *, is_fatal: bool = False) -> str:
        """Deal with an `error` event, and return its cause. A session that had not begun never will."""
        advice = f" Check {self._key_source}." * (error.get("code") == "invalid_api_key")
        cause = f"It sent an error ({in_words(error)}).{advice}"
        (self.reconnect if is_fatal or not self.is_up else self._report)(cause)
        return cause

    @abstractmethod
    def _open(self) -> None:
        """Send what a new connection needs first."""

    @abstractmethod
    def _take(self, message: str | bytes) -> None:
        """Read one of the model's messages, and call `_ready` once it is."""

    @abstractmethod
    def _lost(self) -> None:
        """Clear up after a connection has ended."""

    async def run(self) -> None:
        pause = 0.0
        while True:
            cause = await self._hold_a_connection()
            steady = self._up_since is not None and self._events.now() - self._up_since > STEADY_SECONDS
            self.is_up, self._up_since = False, None
            self._lost()
            if steady:
                self._reported = ""
            if cause:
                self._report(cause)
            pause = 0.0 if steady or not cause else min(2 * pause + 0.5, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _hold_a_connection(self) -> str:
        """Connect, exchange messages for as long as that works, and return why it ended."""
        host = urlsplit(self._url).hostname
        try:
            socket = await connect(
                self._url,
                additional_headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                proxy=may_use_proxy(self._url) or None,
                open_timeout=CONNECT_SECONDS,
                ping_timeout=self.pong_seconds,
                compression=None,
                max_size=LARGEST_MESSAGE,
                create_connection=ProviderSocket,
            )
        except InvalidStatus as refusal:
            status = refusal.response.status_code
            advice = f" Check {self._key_source}." * (status in (401, 403))
            return f"{host} refused the connection with {status}.{advice}"
        except Exception as error:
            return f"Cannot reach {host}: {error or type(error).__name__}."
        self._unsent, self._ending = asyncio.Queue(), asyncio.get_running_loop().create_future()
        jobs = [
            asyncio.create_task(job)
            for job in (self._receive(socket), self._transmit(socket), self._await_ready())
        ]
        try:
            self._open()
            ends: list[asyncio.Future[Any]] = [self._ending, *jobs]
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if self._ending.done():
                return self._ending.result()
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


def in_words(error: object) -> str:
    """Return the model's own account of an error: an object's code and message, or a plain reason."""
    if isinstance(error, dict):
        error = ": ".join(
            str(each) for each in (error.get("code") or error.get("type"), error.get("message")) if each
        )
    return " ".join(redacted(str(error or "no cause is given")).split())[:LONGEST_DETAIL].rstrip(".")

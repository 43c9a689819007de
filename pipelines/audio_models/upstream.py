"""What a conversation asks of an audio model, and the socket to it, which is made again when it fails."""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from voice_server.audio.frames import Samples
from voice_server.call.call import Call
from voice_server.engines.protocols import Speech, ToolCall
from voice_server.errors import EngineError
from voice_server.journal import events
from voice_server.tasks.task import Task

Part = Speech | str | ToolCall  # of a reply; a string is the words that are being said
Json = dict[str, Any]
CONNECT_SECONDS = 5
LONGEST_PAUSE_SECONDS = 30  # between tries
STEADY_SECONDS = 10  # a connection that has lasted this long is made again at once
MOST_UNSENT = 1500  # half a minute of audio
LARGEST_MESSAGE = 16 * 2**20


class Upstream(ABC):
    """While it is down, the call's own chat model and voice answer."""

    can_call_tools = True
    holds_floor = False

    def __init__(self, call: Call, url: str) -> None:
        self.call, self._url = call, re.sub("^(http|moshi)", "ws", url)
        self.is_up = False
        self._unsent: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._events_read = 0

    @abstractmethod
    def answers(self) -> bool:
        """Whether the next reply is the model's."""

    @abstractmethod
    def respond(self, reply: int, notes: str) -> AsyncGenerator[Part]:
        """Raises `EngineError` if the model fails. Closing it stops the model, where it can be stopped."""

    def retell(self, reply: int, words: str) -> AsyncGenerator[Part] | None:
        """A task's result in the model's own voice, if these words are one that it is waiting for."""
        return None

    def takes_guesses(self) -> bool:
        """Whether it can be asked before the turn has ended."""
        return True

    def withdraw(self, reply: int) -> None:
        """The reply is not wanted any more."""
        return

    def started(self, task: Task, calls: list[ToolCall]) -> None:
        """This task is the answer to the model's calls."""
        return

    def hear(self, samples: Samples) -> None:
        """All of the caller's audio."""
        return

    def hear_speech(self, samples: Samples) -> None:
        """Only that of the open turn."""
        return

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._stay_connected())
            async for _ in self.call.journal.follow():
                self.catch_up()

    def catch_up(self) -> None:
        journal = self.call.journal
        while self._events_read < len(journal.events):
            self._events_read += 1
            self._read(journal.events[self._events_read - 1])

    def send(self, message: Json | bytes) -> None:
        if self._unsent.qsize() == MOST_UNSENT:
            self.give_up("It has stopped reading.")
        elif self._unsent.qsize() < MOST_UNSENT:
            self._unsent.put_nowait(message if isinstance(message, bytes) else json.dumps(message))

    def give_up(self, cause: str) -> None:
        """On this connection."""
        if self.is_up:
            self.is_up = False
            self._fault.set_result(EngineError(cause))

    @abstractmethod
    def _open(self) -> None:
        """Sends what a new connection needs first."""

    @abstractmethod
    def _take(self, message: str | bytes) -> None:
        """Sets `is_up` once the model is ready."""

    @abstractmethod
    def _lost(self) -> None: ...

    @abstractmethod
    def _read(self, event: events.Event) -> None: ...

    async def _stay_connected(self) -> None:
        pause, clock, reported = 0.0, self.call.journal.now, ""
        while True:
            since = clock()
            cause = await self._hold_a_connection()
            self.is_up = False
            self._lost()
            steady = clock() - since > STEADY_SECONDS
            if steady or cause != reported:
                self.call.report("audio model", EngineError(reported := cause))
            pause = 0.0 if steady else min(2 * pause + 0.5, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _hold_a_connection(self) -> str:
        """Returns why it ended."""
        key, host = self.call.settings.audio_model_api_key, urlsplit(self._url).hostname
        self._fault: asyncio.Future[EngineError] = asyncio.get_running_loop().create_future()
        try:
            socket = await connect(
                self._url,
                additional_headers={"Authorization": f"Bearer {key.get_secret_value().strip()}"}
                if key
                else {},
                proxy=None if host in ("127.0.0.1", "localhost", "::1") else True,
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
            self.catch_up()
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

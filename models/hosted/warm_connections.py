"""An HTTP client that keeps spare connections open while calls are live, so that no turn waits for one."""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import httpx2

from voice_server.engines.protocols import Chat, Message, Piece, ToolSpec
from voice_server.hosts import may_use_proxy

from .limited_body import limited

SPARES = 2  # beside one for each call: a reply that is closed early takes its connection with it
MOST_CALLS = 8  # that get one each; more than that seldom ask at once
RENEW_SECONDS, EXPIRY_SECONDS = 100, 120  # idle, after which a router may have forgotten the connection
LOOK_SECONDS = 1.0  # between looks for connections that the server has closed
WARMING_SECONDS, LONGEST_PAUSE_SECONDS = 10, 60
_STARTED: WeakSet["WarmConnections"] = WeakSet()


class WarmConnections(httpx2.AsyncBaseTransport):
    """The connections to one provider. Give `client` to its SDK, and wrap each chat in `kept_for`.

    The client has no timeout and follows no redirects. This is a pool of its own because the usual one opens
    a connection only when all the others are busy, and so cannot add a spare without taking them from a turn.

    Args:
        for_all_calls: Whether other providers' chats count too. It is for a reasoner, which has none.
    """

    def __init__(self, url: str, *, for_all_calls: bool = False) -> None:
        self._for_all_calls = for_all_calls
        self.client = httpx2.AsyncClient(transport=self, timeout=None, trust_env=False)
        self._trust_env = may_use_proxy(url)
        self._tls: ssl.SSLContext | bool = True
        self._idle: list[_Connection] = []
        self._busy: set[_Connection] = set()
        self._chats, self._changed = 0, asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None

    async def start(self, cheap_request: Callable[[], Awaitable[object]]) -> None:
        """Get ready, and send nothing yet.

        Args:
            cheap_request: Makes one free request with `client`, in the task that calls it. It may fail.
        """
        self._tls = await asyncio.to_thread(httpx2.create_ssl_context, trust_env=self._trust_env)
        self._keeper = asyncio.create_task(self._keep_warm(cheap_request))
        _STARTED.add(self)

    def kept_for(self, chat: Chat) -> Chat:
        """Return the same chat, with connections kept open until it is closed."""
        return _WarmChat(chat, self.keep())

    def keep(self) -> Callable[[], None]:
        """Keep connections open for one more call, until the function that is returned is called."""
        self._count_calls(1)
        return lambda: self._count_calls(-1)

    async def aclose(self) -> None:
        if keeper := self._keeper:
            self._keeper = None
            keeper.cancel()
            await asyncio.wait([keeper])
        connections, self._idle, self._busy = [*self._idle, *self._busy], [], set()
        for connection in connections:
            await connection.client.aclose()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await self._close_stale()
        if self._idle and asyncio.current_task() is not self._keeper:
            # A server may close a connection just as it is used again. llama.cpp does after every stream.
            with suppress(httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError):
                return await self._send(request, self._idle.pop())
        return await self._send(request, _Connection(self._tls, trust_env=self._trust_env))

    async def _send(self, request: httpx2.Request, connection: "_Connection") -> httpx2.Response:
        self._busy.add(connection)
        self._changed.set()
        try:
            response = await connection.client.send(request, stream=True)
        except BaseException:
            self._release(connection)
            raise
        connection.socket = response.extensions.get("network_stream")
        return limited(response, lambda: self._release(connection))

    def _release(self, connection: "_Connection") -> None:
        if connection in self._busy:
            self._busy.remove(connection)
            connection.used_at = time.monotonic()
            self._idle.append(connection)
            self._changed.set()

    def _count_calls(self, change: int) -> None:
        self._chats += change
        for each in self._on_this_loop():
            each._changed.set()

    def _on_this_loop(self) -> list["WarmConnections"]:
        loop = self._keeper and self._keeper.get_loop()
        return [each for each in list(_STARTED) if each._keeper and each._keeper.get_loop() is loop]

    @property
    def _calls(self) -> int:
        return sum(each._chats for each in self._on_this_loop()) if self._for_all_calls else self._chats

    async def _close_stale(self) -> None:
        while stale := next((each for each in self._idle if not each.is_open(EXPIRY_SECONDS)), None):
            self._idle.remove(stale)
            await stale.client.aclose()

    def _is_short(self) -> bool:
        ready = sum(each.is_open(RENEW_SECONDS) for each in self._idle)
        wanted = max(min(self._calls, MOST_CALLS) + SPARES - len(self._busy), 1)
        return self._calls > 0 and ready < wanted

    async def _keep_warm(self, cheap_request: Callable[[], Awaitable[object]]) -> None:
        pause, opened = LOOK_SECONDS, 0
        while self._keeper:  # a cancellation can be lost while a connection is being made
            self._changed.clear()
            await self._close_stale()
            if not self._is_short():
                pause, opened = LOOK_SECONDS, 0
                with suppress(TimeoutError):
                    async with asyncio.timeout(LOOK_SECONDS if self._calls else None):
                        await self._changed.wait()
                continue
            before = {*self._idle, *self._busy}
            with suppress(Exception):  # a refusal opens a connection as well as an answer does
                async with asyncio.timeout(WARMING_SECONDS):
                    await cheap_request()
            is_kept = any(each.is_open(RENEW_SECONDS) for each in {*self._idle, *self._busy} - before)
            opened += 1
            if not is_kept or opened > 2 * (MOST_CALLS + SPARES):  # it is down, or keeps no connections
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


class _Connection:
    """One connection, in a client of its own, which sees to proxies and TLS."""

    def __init__(self, tls: ssl.SSLContext | bool, *, trust_env: bool) -> None:
        limits = httpx2.Limits(keepalive_expiry=None)
        self.client = httpx2.AsyncClient(verify=tls, limits=limits, trust_env=trust_env)
        self.socket: Any = None
        self.used_at = time.monotonic()

    def is_open(self, longest_idle: float) -> bool:
        if self.socket is None or time.monotonic() - self.used_at > longest_idle:
            return False
        return not self.socket.get_extra_info("is_readable")  # all that an idle one can read is its end


class _WarmChat(Chat):
    def __init__(self, chat: Chat, on_close: Callable[[], None]) -> None:
        self._chat, self._on_close = chat, on_close

    def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        return self._chat.reply(messages)

    def act(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        return self._chat.act(messages, tools)

    async def prefill(self, messages: Sequence[Message]) -> None:
        await self._chat.prefill(messages)

    def close(self) -> None:
        on_close, self._on_close = self._on_close, lambda: None
        on_close()
        self._chat.close()

"""Gives each request to the right worker, whichever of them accepted its connection."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from voice_server.errors import StoreError
from voice_server.server.call_manager import DRAIN_POLL_SECONDS
from voice_server.server.origin import HEALTH
from voice_server.server.placement import HOLDER_HEADER, MISDIRECTED, STORE_SECONDS, is_first_attempt
from voice_server.server.service import Service
from voice_server.server.status import Status
from voice_server.server.tags import tag_in
from voice_server.workers.exchange import Exchange
from voice_server.workers.others import Others, answers_of

NEW_CALLS = {
    *(("POST", path) for path in ("/calls", "/dial", "/twilio/voice")),
    *(("POST", path) for path in ("/v1/realtime/calls", "/v1/live/sessions")),
    *(("WS", path) for path in ("/v1/realtime", "/v1/live/sessions")),
}
# It is on every relayed request, with what a relay would lose. Only the workers' own sockets read it.
RELAYED = b"voice-server-relayed"
CARRIED = ("client", "scheme", "http_version")


class Router:
    """The two ASGI applications of a worker: `from_client` on the shared port, and `from_worker`."""

    def __init__(self, service: Service, others: Others) -> None:
        self._app, self._answers = service.app, answers_of(service)
        self._manager, self._others, self._tag = service.call_manager, others, service.call_manager.tag
        self._prefix = urlsplit(self._manager.settings.public_url or "").path
        self._placing = Counter[str]()  # offers on their way to each worker, which its status may lack
        self._relaying = 0

    async def from_client(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(self._prefix) if self._has_prefix(scope) else scope["path"]
        route, exchange = (scope.get("method", "WS"), path), Exchange(receive, send)
        refusals: Collection[int] = ()
        if (holder := await self._holder_of(scope)) in self._others.addresses:
            tags = [holder]
        elif route in NEW_CALLS:
            tags, refusals = await self._with_room(is_socket=scope["type"] == "websocket"), (503, MISDIRECTED)
        elif route == ("POST", "/tasks") or not (self._manager.backend or path in HEALTH):
            # One worker takes these tasks, so that `max_tasks` holds. One that is loading takes nothing.
            tags = sorted(tag for tag, status in (await self._statuses()).items() if status.limit)
        elif route == ("GET", "/ice-servers"):
            # An expired token lasts as long as its call, which only the call's own worker knows.
            tags, refusals = [self._tag, *self._others.tags], (401,)
        else:
            tags = []
        await self._try_in_turn(tags, refusals, scope, exchange)

    async def from_worker(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a relayed request with all the checks of a direct one, or answer a worker's own."""
        if not (relayed := Headers(scope=scope).get(RELAYED.decode())):
            return await self._answers(scope, receive, send)
        carried, is_first = json.loads(relayed)
        is_first_attempt.set(is_first)
        return await self._app({**scope, **carried, "headers": _clients_headers(scope)}, receive, send)

    async def until_idle(self) -> None:
        """Return when no request or WebSocket is being relayed through this worker."""
        while self._relaying:
            await asyncio.sleep(DRAIN_POLL_SECONDS)

    async def _try_in_turn(
        self, tags: list[str], refusals: Collection[int], scope: Scope, exchange: Exchange
    ) -> None:
        """Give a request to each worker until one answers with no refusal. This one has the last word."""
        is_first = True
        while tags:
            exchange.begin_attempt(refusals)
            await self._give(tag := tags.pop(0), scope, exchange, is_first=is_first)
            if exchange.is_answered:
                return
            if exchange.refusal is not None:
                is_first = False
                if holder := exchange.refusal.get(HOLDER_HEADER):
                    tags = [holder, tag, *tags]
        exchange.begin_attempt()
        await self._give(self._tag, scope, exchange, is_first=is_first)

    async def _give(self, tag: str, scope: Scope, exchange: Exchange, *, is_first: bool) -> None:
        is_offer, is_relayed = scope.get("method") == "POST", tag != self._tag
        self._placing[tag] += is_offer
        self._relaying += is_relayed
        try:
            if is_relayed:
                carried = json.dumps([{name: scope.get(name) for name in CARRIED}, is_first]).encode()
                marked = {**scope, "headers": [*_clients_headers(scope), (RELAYED, carried)]}
                address = self._others.addresses[tag]
                await self._others.relay.forward(address, marked, exchange.receive, exchange.send)
            else:
                is_first_attempt.set(is_first)
                await self._app(dict(scope), exchange.receive, exchange.send)
        finally:
            self._placing[tag] -= is_offer
            self._relaying -= is_relayed

    async def _with_room(self, *, is_socket: bool) -> list[str]:
        """Return the workers that have room for a call, the least loaded first.

        A WebSocket stays here if it can, since its audio would otherwise pass through two workers.
        """
        loads = {
            tag: -1
            if is_socket and tag == self._tag
            else (len(status.live) + self._placing[tag]) / status.limit
            for tag, status in (await self._statuses()).items()
            if len(status.live) - status.pending < status.limit
        }
        return sorted(loads, key=lambda tag: (loads[tag], random.random())) or [self._tag]

    async def _statuses(self) -> dict[str, Status]:
        return await self._others.statuses() | {self._tag: self._manager.status()}

    async def _holder_of(self, scope: Scope) -> str:
        backend = self._manager.backend
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(STORE_SECONDS):
                return await tag_in(scope, backend.ledger if backend else None) or ""
        return ""

    def _has_prefix(self, scope: Scope) -> bool:
        return f"{scope['path']}/".startswith(f"{self._prefix}/")


def _clients_headers(scope: Scope) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in scope["headers"] if name != RELAYED]

"""Finds the replica that holds a call or a task. An id starts with its tag, and the store has its address."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.types import Scope

from voice_server.errors import StoreError
from voice_server.server.backend import Backend
from voice_server.server.tags import tag_in
from voice_server.store import claims

RENEW_SECONDS, LEASE_SECONDS = 10, 60
STORE_SECONDS = 2


class Directory:
    """Publishes this replica's address in the store, and looks up the others'."""

    def __init__(self, backend: Backend, host: str, port: int) -> None:
        self._backend, self._database = backend, backend.database
        self._address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._known: dict[str, str] = {}  # for when the store is down

    @asynccontextmanager
    async def registered(self) -> AsyncIterator[None]:
        """Keep this replica's address in the store while the context is open."""
        await self._register()
        renewing = asyncio.create_task(self._keep_registered())
        try:
            yield
        finally:
            renewing.cancel()
            with suppress(StoreError):
                await claims.renew(self._database, _name_of(self._backend.tag), 0)

    async def owner_of(self, scope: Scope) -> str | None:
        """Return the address of the replica that a request is for, if that is another one and alive."""
        tag = None
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(STORE_SECONDS):
                if not (tag := await tag_in(scope, self._backend.ledger)) or tag == self._backend.tag:
                    return None
                if address := await claims.look_up(self._database, _name_of(tag)):
                    self._known[tag] = address
                else:
                    self._known.pop(tag, None)
        return self._known.get(tag or "")

    async def _register(self) -> None:
        name, until = _name_of(self._backend.tag), self._database.now() + LEASE_SECONDS
        with suppress(StoreError):
            if not await claims.renew(self._database, name, until):
                await claims.claim(self._database, name, until, self._address)

    async def _keep_registered(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            await self._register()


def _name_of(tag: str) -> str:
    return f"replica {tag}"

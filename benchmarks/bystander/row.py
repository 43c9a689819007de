"""One row of the benchmark: a server, and something that goes wrong on it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.latency.servers import Server
from voice_server import Agent
from voice_server.engines.engines import Engines
from voice_server.transports.webrtc.dialler import Line, dial

Options = dict[str, Any]  # settings by name, as JSON can hold them


class WrongOutcome(Exception):
    """The server did not treat the row's own call or request as it should."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise WrongOutcome(otherwise)


@dataclass(frozen=True)
class Scene:
    """A running server, as a row's `load` sees it. It has no key, so every route is open to loopback."""

    server: Server
    http: httpx2.AsyncClient  # with the server's base URL
    data_dir: Path
    start_another: Callable[[], AbstractContextManager[Server]]  # the same, on the same store

    def call(self, line: Line | None = None) -> AbstractAsyncContextManager[Line]:
        """Place a WebRTC call to the row's agent."""
        return dial(self.server.url, line=line, media_address="127.0.0.1")

    async def type(self, line: Line, text: str) -> None:
        sent = await self.http.post(f"{line.location}/events", json={"type": "text", "text": text})
        sent.raise_for_status()


async def event_on(line: Line, seconds: float = 30, **wanted: object) -> dict[str, Any]:
    """Wait for an event with these fields, and return it."""
    for _ in range(round(seconds / 0.05)):
        if found := next((event for event in line.events if wanted.items() <= event.items()), None):
            return found
        await asyncio.sleep(0.05)
    raise WrongOutcome(f"No event with {wanted} came in {seconds:g} s.")


@dataclass(frozen=True)
class Row:
    """One thing that goes wrong.

    Args:
        load: Makes it go wrong, checks the outcome with `expect`, and returns that in a few words.
        prepare: Runs around the server, given its data folder. It may fill the store or serve an endpoint,
            and yields the server's settings.
        agent: Makes the agent of every call but the bystander's, in the server's process and given its data
            folder. It may replace any of the engines, which take no time.
        command: Gives the server's whole command line, for a row that needs `voice-server serve` itself.
    """

    name: str
    load: Callable[[Scene], Awaitable[str]]
    prepare: Callable[[Path], AbstractAsyncContextManager[Options]] = lambda _: nullcontext({})
    agent: Callable[[Path, Engines], Agent] = lambda *_: Agent("Be brief.")
    command: Callable[[Path], list[str]] | None = None


def with_settings(**settings: Any) -> Callable[[Path], AbstractAsyncContextManager[Options]]:
    """Return a `prepare` that only gives settings."""

    @asynccontextmanager
    async def prepare(data_dir: Path) -> AsyncIterator[Options]:
        yield settings

    return prepare

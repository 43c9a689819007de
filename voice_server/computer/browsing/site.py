"""A site's settings, its allowed hosts, and the proxy that holds Chromium to them.

Playwright's routing does not see redirects, sockets or workers. A SOCKS proxy sees every connection.
"""

import asyncio
import ipaddress
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from voice_server.computer.secret_store import SecretStore
from voice_server.hosts import USUAL_PORTS, Host, NotPublic, destinations

log = logging.getLogger("voice_server")
CONNECT_SECONDS, ADDRESS_SECONDS = 10, 3
GRANTED, DENIED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))


class HostAllowlist:
    """The hosts that the browser may reach: the start's, and those that the author lists."""

    def __init__(self, start_url: str, allow: Sequence[str]) -> None:
        if not (start := _host_and_port(start_url)) or not start_url.lower().startswith("http"):
            raise ValueError(f"browser: start_url must be an http or https address, not {start_url!r}")
        listed = [Host.parse(entry, "browser") for entry in allow]
        if listed and not any(host.names(start[0]) and host.port in (None, start[1]) for host in listed):
            raise ValueError(f"browser: allow must include the start's host, {urlsplit(start_url).netloc}")
        self._hosts = [Host(start[0], False, start[1]), *listed]

    def admits(self, url: str) -> bool:
        return (place := _host_and_port(url)) is not None and bool(self._admitting(*place))

    @asynccontextmanager
    async def proxy(self) -> AsyncIterator[int]:
        """Serve a SOCKS5 proxy to the allowed hosts on loopback, and yield its port."""
        serving: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            serving.add(task := asyncio.create_task(self._serve(reader, writer)))
            task.add_done_callback(serving.discard)

        with closing(await asyncio.start_server(accept, "127.0.0.1", 0)) as server:
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                for task in serving:
                    task.cancel()

    def _admitting(self, name: str, port: int) -> list[Host]:
        return [host for host in self._hosts if host.admits(name, port)]

    async def _connect(
        self, name: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        """Connect to a host, or return None if it is not allowed."""
        if not (admitting := self._admitting(name, port)):
            return None
        try:
            *others, last = await destinations(name, port, admitting)
        except NotPublic as error:
            log.warning("browser: %s", error)
            return None
        for address in others:
            with suppress(OSError):
                async with asyncio.timeout(ADDRESS_SECONDS):
                    return await asyncio.open_connection(address, port)
        return await asyncio.open_connection(last, port)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):
            async with asyncio.timeout(CONNECT_SECONDS):
                await reader.readexactly((await reader.readexactly(2))[1])
                writer.write(b"\5\0")
                _, command, _, kind = await reader.readexactly(4)
                if kind == 3:
                    name = (await reader.readexactly((await reader.readexactly(1))[0])).decode()
                else:
                    name = str(ipaddress.ip_address(await reader.readexactly(4 if kind == 1 else 16)))
                port = int.from_bytes(await reader.readexactly(2))
                if command != 1 or not (far := await self._connect(name, port)):
                    writer.write(DENIED)
                    return
            far_reader, far_writer = far
            with closing(far_writer):
                writer.write(GRANTED)
                await asyncio.gather(_relay(reader, far_writer), _relay(far_reader, writer))


@dataclass(frozen=True)
class Site:
    """The site that a `browser` tool works on, and what it may do there."""

    start_url: str
    allowlist: HostAllowlist
    harmless: Sequence[str]
    downloads: Path | None
    secret_store: SecretStore

    def is_harmless(self, url: str) -> bool:
        """Return whether the author lets a page post to this address without consent."""
        return any(fnmatchcase(urlsplit(url).path, pattern) for pattern in self.harmless)


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


def _host_and_port(url: str) -> tuple[str, int] | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in USUAL_PORTS and parts.hostname and "\\" not in parts.netloc:
            return parts.hostname.encode("idna").decode(), parts.port or USUAL_PORTS[parts.scheme]
    return None

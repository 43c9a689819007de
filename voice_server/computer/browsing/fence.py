"""The allowed hosts, and the proxy that holds Chromium to them.

Playwright's routing does not see redirects, sockets or workers. A SOCKS proxy sees every connection.
"""

import asyncio
import ipaddress
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

from voice_server.hosts import USUAL_PORTS, Host, NotPublic, destinations

log = logging.getLogger("voice_server")
CONNECT_SECONDS, ADDRESS_SECONDS = 10, 3
GRANTED, DENIED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))


class Fence:
    def __init__(self, start_url: str, allow: Sequence[str]) -> None:
        if not (start := _place_of(start_url)) or not start_url.lower().startswith("http"):
            raise ValueError(f"browser: start_url must be an http or https address, not {start_url!r}")
        listed = [Host.parse(entry, "browser") for entry in allow]
        if listed and not any(host.names(start[0]) and host.port in (None, start[1]) for host in listed):
            raise ValueError(f"browser: allow must include the start's host, {urlsplit(start_url).netloc}")
        self._hosts = [Host(start[0], False, start[1]), *listed]

    def admits(self, url: str) -> bool:
        return (place := _place_of(url)) is not None and bool(self._admitting(*place))

    @asynccontextmanager
    async def proxy(self) -> AsyncIterator[int]:
        """Yields its port on loopback."""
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
        """None if it is not allowed."""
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
                await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


def _place_of(url: str) -> tuple[str, int] | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in USUAL_PORTS and parts.hostname and "\\" not in parts.netloc:
            return parts.hostname.encode("idna").decode(), parts.port or USUAL_PORTS[parts.scheme]
    return None

"""Puts `mcp_filter` between an MCP server and the SDK, for a command and for a URL."""

import shutil
import sys
from collections.abc import AsyncIterator

import anyio
import httpx2
from anyio.abc import ByteSendStream

from voice_server.builtin import mcp_filter

FILTER = (sys.executable, "-I", "-S", mcp_filter.__file__)
PIECE_BYTES = 2**16


def filtered_command(command: list[str], path: str | None) -> list[str]:
    """Return a command that runs a server behind the filter. A missing one is left for the SDK to report."""
    found = shutil.which(command[0], path=path)
    return [*FILTER, found, *command[1:]] if found else command


async def filter_response(response: httpx2.Response) -> None:
    """An HTTP client's hook that has the long messages of a response shortened."""
    if isinstance(response.stream, httpx2.AsyncByteStream) and "content-encoding" not in response.headers:
        has_events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        response.stream = _Filtered(response.stream, has_events=has_events)


class _Filtered(httpx2.AsyncByteStream):
    """A response's body: events, which are passed on as their lines end, or else one message."""

    def __init__(self, stream: httpx2.AsyncByteStream, *, has_events: bool) -> None:
        self._stream, self._has_events = stream, has_events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        async for piece in self._stream:
            end = max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1 if self._has_events else 0
            if end:
                held += piece[:end]
                yield await _shortened(held)
                held = bytearray()
            held += piece[end:] if self._has_events else piece.replace(b"\n", b" ")
            if len(held) > mcp_filter.MOST_BYTES:
                raise httpx2.ReadError(f"it sent a message of over {mcp_filter.MOST_BYTES // 2**20} MiB")
        yield await _shortened(held)

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _shortened(lines: bytearray) -> bytes:
    if len(lines) <= mcp_filter.LONG_BYTES:
        return bytes(lines)
    async with await anyio.open_process(FILTER, stderr=None) as process, anyio.create_task_group() as group:
        assert process.stdin and process.stdout
        group.start_soon(_feed, process.stdin, lines)
        pieces = [piece async for piece in process.stdout]
    return b"".join(pieces)


async def _feed(stdin: ByteSendStream, lines: bytearray) -> None:
    async with stdin:
        for start in range(0, len(lines), PIECE_BYTES):
            await stdin.send(bytes(lines[start : start + PIECE_BYTES]))

"""A Chat Completions endpoint whose answers never end. The caller's last words choose how."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any


def _event(**delta: Any) -> bytes:
    return f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode()


# What is sent first, what is then repeated, and the seconds between repeats.
FAULTS: dict[str, tuple[bytes, bytes, float]] = {
    "hang": (b"", b"", 1),
    "trickle": (b"", _event(content="slowly "), 3),
    "words": (b"", _event(content="and more. ") * 1000, 0),
    "whitespace": (b"", _event(content=" ") * 1000, 0),
    "thinking": (_event(content="<think>"), _event(content="hmm ") * 1000, 0),
    "keep-alives": (b"", b":\n\n" * 20_000, 0),
    "arguments": (
        b"",
        _event(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": "1,"}}]) * 500,
        0,
    ),
    "giant-chunk": (_event(content="word " * 500_000), b"", 1),
    "giant-line": (b"data: [", b"1," * 30_000, 0),
}


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, EOFError):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        if not head.startswith(b"post"):
            writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        else:
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            said = json.loads(body).get("messages", [{}])[-1].get("content", "")
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
            if fault := next((FAULTS[word] for word in said.split() if word in FAULTS), None):
                writer.write(fault[0])
                while not reader.at_eof():
                    writer.write(fault[1])
                    await writer.drain()
                    await asyncio.sleep(fault[2])
            else:
                writer.write(_event(content="Very well.") + b"data: [DONE]\n\n")
    writer.close()


@asynccontextmanager
async def faulty_endpoint() -> AsyncIterator[str]:
    """Yield the base URL. A turn that names none of the `FAULTS` is answered properly."""
    async with await asyncio.start_server(_answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"

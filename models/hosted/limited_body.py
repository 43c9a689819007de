"""Reads the body of a provider's answer in small steps, and refuses one that is too large to parse."""

from collections.abc import AsyncIterator, Callable

import httpx2

from voice_server.engines.read_pace import STEP_BYTES, ReadPace
from voice_server.errors import ProviderError

MEGABYTE = 10**6
LARGEST_PART = 3 * MEGABYTE  # that is parsed at once: an event of a stream, or an answer that is none
LARGEST_BODY = 30 * MEGABYTE


def limited(response: httpx2.Response, on_close: Callable[[], None]) -> httpx2.Response:
    """Return a response whose body is that of this one, unpacked, since the limits are on what is read."""
    headers = response.headers.copy()
    if headers.pop("content-encoding", None):
        headers.pop("content-length", None)
    body = _Body(response, on_close)
    return httpx2.Response(response.status_code, headers=headers, stream=body, extensions=response.extensions)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, on_close: Callable[[], None]) -> None:
        self._response, self._on_close = response, on_close

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pace, ends = ReadPace(STEP_BYTES), self._ends_of_parts()
        total, part, tail = 0, 0, b""
        async for chunk in self._response.aiter_bytes():
            for at in range(0, len(chunk), STEP_BYTES):
                step = chunk[at : at + STEP_BYTES]
                total, joined = total + len(step), tail + step
                part, tail = 0 if any(end in joined for end in ends) else part + len(step), joined[-2:]
                if total > LARGEST_BODY or part > LARGEST_PART:
                    raise ProviderError(f"Its answer had not ended after {total // MEGABYTE} MB.", "request")
                yield step
                await pace.take(max(len(step), STEP_BYTES // 32))

    async def aclose(self) -> None:
        try:
            await self._response.aclose()
        finally:
            self._on_close()

    def _ends_of_parts(self) -> tuple[bytes, ...]:
        kind = self._response.headers.get("content-type", "")
        if not self._response.is_success or self._response.request.method == "GET" or "/json" in kind:
            return ()
        if "audio/" in kind or "octet-stream" in kind:
            return (b"",)
        return (b"\n",) if "ndjson" in kind else (b"\n\n", b"\n\r\n")

"""A tool that reads web pages from hosts that the author named."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING

from voice_server.builtin.excerpt import excerpt
from voice_server.builtin.http_client import http_client, is_http
from voice_server.documents.readable import decoded, readable
from voice_server.hosts import USUAL_PORTS, Host
from voice_server.tools.threads import in_thread
from voice_server.tools.tool import AnyTool, ToolError, tool

if TYPE_CHECKING:
    import httpx2

SECONDS = 20.0
MAX_BYTES = 2_000_000
MAX_REDIRECTS = 5


def web(allow: Iterable[str]) -> list[AnyTool]:
    """`fetch_page`, for hosts such as `example.com`, `example.com:8080` or `*.example.com`."""
    entries = [allow] if isinstance(allow, str) else list(allow)
    if not entries:
        raise ValueError("web: allow needs at least one host")
    hosts = [Host.parse(entry, "web") for entry in entries]
    listed = ", ".join(entries)

    async def download(address: str) -> str:
        import httpx2

        url = httpx2.URL(address if "://" in address else f"https://{address}")
        for _ in range(MAX_REDIRECTS + 1):
            if not is_http(str(url)) or url.userinfo:
                raise ToolError("Only http and https addresses without a user name can be fetched.")
            name, port = url.raw_host.decode(), url.port or USUAL_PORTS[url.scheme]
            if not any(host.admits(name, port, url.scheme) for host in hosts):
                raise ToolError(f"{url.netloc.decode()} is not allowed. The allowed hosts are {listed}.")
            async with http_client(str(url)) as http, http.stream("GET", url) as response:
                if response.next_request is None:
                    return await _text(response)
                url = response.next_request.url
        raise ToolError("The page redirects too many times.")

    async def fetch_page(url: str, offset: int = 0) -> str:
        import httpx2

        try:
            async with asyncio.timeout(SECONDS):
                return excerpt(await download(url.strip()), offset)
        except TimeoutError:
            raise ToolError(f"The page did not load within {SECONDS:g} seconds.") from None
        except (httpx2.InvalidURL, UnicodeError):
            raise ToolError("That is not a valid web address.") from None
        except httpx2.HTTPError as error:
            raise ToolError(f"The page could not be fetched: {str(error) or type(error).__name__}") from None

    fetch_page.__doc__ = f"Read a web page on {listed}."
    return [tool(fetch_page)]


async def _text(response: "httpx2.Response") -> str:
    if not response.is_success:
        raise ToolError(f"The site answered with status {response.status_code}.")
    kind = response.headers.get("content-type", "text/html").partition(";")[0].strip().lower()
    if not kind.startswith("text/") and not kind.endswith(("json", "xml")):
        raise ToolError(f"The page is {kind[:80]}, not text.")
    body = bytearray()
    async for piece in response.aiter_bytes():  # decompressed, a bounded piece at a time
        body += piece
        if len(body) > MAX_BYTES:
            break

    def convert() -> str:
        text = decoded(bytes(body[:MAX_BYTES]), response.charset_encoding)
        return readable(text) if "html" in kind else text

    note = "[The page is too large, so only its start was read.]\n" if len(body) > MAX_BYTES else ""
    return note + await in_thread(convert)

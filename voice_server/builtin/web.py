"""A tool that reads web pages from hosts that the author named."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from w3lib.encoding import html_to_unicode

from voice_server.builtin.output import excerpt
from voice_server.documents.readable import readable
from voice_server.hosts import USUAL_PORTS, Host, NotPublic, destinations, http_client, is_http
from voice_server.tools.threads import in_thread
from voice_server.tools.tool import AnyTool, ToolError, tool

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger("voice_server")
SECONDS = 20.0
ADDRESS_SECONDS = 4.0  # to connect, if the host has another address to try
MAX_BYTES = 2_000_000
MAX_REDIRECTS = 5


def web(allow: Iterable[str]) -> list[AnyTool]:
    """Return `fetch_page`, for hosts such as `example.com`, `example.com:8080` or `*.example.com`."""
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
            if not (admitting := [host for host in hosts if host.admits(name, port, url.scheme)]):
                raise ToolError(f"{url.netloc.decode()} is not allowed. The allowed hosts are {listed}.")
            async with _response(url, await destinations(name, port, admitting)) as response:
                if not response.has_redirect_location:
                    return await _text(response)
                url = url.join(response.headers["location"])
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
        except NotPublic as error:
            log.warning("web: %s", error)
            raise ToolError("That host is not allowed, because it is not on the public internet.") from None
        except (httpx2.HTTPError, OSError) as error:
            log.warning("web: a page could not be fetched: %r", error)
            raise ToolError("The page could not be fetched.") from None

    fetch_page.__doc__ = f"Read a web page on {listed}."
    return [tool(read_only=True)(fetch_page)]


@asynccontextmanager
async def _response(url: "httpx2.URL", addresses: list[str]) -> AsyncIterator["httpx2.Response"]:
    """GET a URL from the first address that takes a connection.

    The request and its TLS name the URL's host.
    """
    import httpx2

    async def get(address: str, seconds: float | None) -> "httpx2.Response":
        request = http.build_request(
            "GET",
            url.copy_with(host=address),
            headers={"host": url.netloc.decode()},
            timeout=httpx2.Timeout(None, connect=seconds),
            extensions={"sni_hostname": url.raw_host.decode()},
        )
        return await http.send(request, stream=True)

    async def first() -> "httpx2.Response":
        for address in addresses[:-1]:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await get(address, ADDRESS_SECONDS)
        return await get(addresses[-1], None)

    async with http_client(str(url)) as http, aclosing(await first()) as response:
        yield response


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
        _, text = html_to_unicode(response.headers.get("content-type"), bytes(body[:MAX_BYTES]))
        return readable(text) if "html" in kind else text

    note = "[The page is too large, so only its start was read.]\n" if len(body) > MAX_BYTES else ""
    return note + await in_thread(convert)

"""Reading a request: its type, its body within a limit, and who is calling."""

import asyncio
import hashlib
import re
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect, HTTPConnection

from voice_server.errors import BadRequest
from voice_server.transports.webrtc.offer import MAX_OFFER_BYTES, Offer, read_offer
from voice_server.transports.webrtc.peer import is_loopback

CALLER_HEADER, RESUME_HEADER = "Caller-Key", "Resume-Key"
BODY_SECONDS = 10
LONGEST_CALLER = 200


def type_of(request: Request) -> str:
    return request.headers.get("content-type", "").split(";")[0].strip().lower()


def require_type(request: Request, media_type: str, what: str) -> None:
    """A page on another site cannot send these types without asking first."""
    if type_of(request) != media_type:
        raise HTTPException(415, f"Send {what} with Content-Type: {media_type}.")


def own_path(connection: HTTPConnection) -> str:
    """Without the prefix that the server is mounted under."""
    return str(connection.scope["path"].removeprefix(connection.scope.get("root_path", "")))


def location(connection: HTTPConnection, path: str) -> dict[str, str]:
    return {"Location": f"{connection.scope.get('root_path', '')}{path}"}


def is_direct(connection: HTTPConnection) -> bool:
    """From this machine, with no sign of a proxy. A plain nginx adds no header, but speaks HTTP/1.0."""
    forwarded = {"forwarded", "x-forwarded-for", "x-real-ip"}.intersection(connection.headers)
    proxied = forwarded or connection.scope.get("http_version") == "1.0"
    return not proxied and is_loopback(connection.client.host if connection.client else "")


def is_local(connection: HTTPConnection) -> bool:
    """Direct, and not from another site's page, even one whose name now means loopback."""
    own = f"{'https' if connection.url.is_secure else 'http'}://{connection.url.netloc}"
    own_page = connection.headers.get("origin", own) == own
    return is_direct(connection) and own_page and is_loopback(connection.url.hostname or "")


def is_from_a_page(connection: HTTPConnection) -> bool:
    """A browser sets these itself, and no script can take them off."""
    return "origin" in connection.headers or "sec-fetch-site" in connection.headers


async def body_of(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body is larger than {limit} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = b""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                if len(body := body + chunk) > limit:
                    raise too_large
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {BODY_SECONDS} s.") from None
    except ClientDisconnect:
        raise BadRequest("The body was cut off.") from None
    return body


async def offer_in(request: Request) -> Offer:
    require_type(request, "application/sdp", "an SDP offer")
    return read_offer(await body_of(request, MAX_OFFER_BYTES))


def key_in(request: HTTPConnection, header: str) -> str | None:
    if (key := request.headers.get(header)) is not None and not re.fullmatch(r"[\w-]{22,128}", key, re.ASCII):
        raise BadRequest(f"{header} must be 22 to 128 random letters, digits, _ or -.")
    return key


def caller_of(request: HTTPConnection) -> str | None:
    """The id is a hash of the client's secret, so knowing a caller's id does not let anyone pose as them."""
    key = key_in(request, CALLER_HEADER)
    return key and f"web:{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def metadata_in(fields: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(metadata := fields.get("metadata", {}), dict):
        raise BadRequest('"metadata" must be an object.')
    return metadata


def caller_in(fields: dict[str, Any]) -> str | None:
    caller = fields.get("caller")
    if caller is None or (
        isinstance(caller, str) and 0 < len(caller) <= LONGEST_CALLER and caller.isprintable()
    ):
        return caller
    raise BadRequest(f'"caller" must be an id of 1 to {LONGEST_CALLER} characters.')

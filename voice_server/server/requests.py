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


async def require_local(request: Request) -> None:
    """Not through a proxy, and not from another site's page, even one whose name now means loopback."""
    direct = not {"forwarded", "x-forwarded-for", "x-real-ip"}.intersection(request.headers)
    own_page = request.headers.get("origin", own := f"{request.url.scheme}://{request.url.netloc}") == own
    hosts = request.client.host if request.client else "", request.url.hostname or ""
    if not (direct and own_page and all(map(is_loopback, hosts))):
        raise HTTPException(403, "With no VOICE_SERVER_API_KEY, this can be done only at localhost.")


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

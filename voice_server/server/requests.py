"""Reading a request: its type, its body within a limit, and who is calling."""

import hashlib
import re

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from voice_server.errors import BadRequest
from voice_server.transports.webrtc.peer import is_loopback

CALLER_HEADER = "Caller-Key"


def require_type(request: Request, media_type: str, what: str) -> None:
    """A page on another site cannot send these types without asking first."""
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != media_type:
        raise HTTPException(415, f"Send {what} with Content-Type: {media_type}.")


async def require_local(request: Request) -> None:
    """Not through a proxy, and not from another site's page, even one whose name now means loopback."""
    direct = not {"forwarded", "x-forwarded-for", "x-real-ip"}.intersection(request.headers)
    own_page = request.headers.get("origin", own := f"{request.url.scheme}://{request.url.netloc}") == own
    hosts = request.client.host if request.client else "", request.url.hostname or ""
    if not (direct and own_page and all(map(is_loopback, hosts))):
        raise HTTPException(403, "Calls can be inspected only at localhost, on the server's own machine.")


async def body_of(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body is larger than {limit} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = b""
    try:
        async for chunk in request.stream():
            if len(body := body + chunk) > limit:
                raise too_large
    except ClientDisconnect:
        raise BadRequest("The body was cut off.") from None
    return body


def caller_of(request: Request) -> str | None:
    """The id is a hash of the client's secret, so knowing a caller's id does not let anyone pose as them."""
    if (key := request.headers.get(CALLER_HEADER)) is None:
        return None
    if not re.fullmatch(r"[\w-]{22,128}", key, re.ASCII):
        raise BadRequest(f"{CALLER_HEADER} must be 22 to 128 random letters, digits, _ or -.")
    return f"web:{hashlib.sha256(key.encode()).hexdigest()[:32]}"

"""Reads a request's type, body and caller within limits, and turns an error into its response."""

import asyncio
import hashlib
import re
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Message

from voice_server.errors import BadRequest, CallRefused, StoreError, TooFrequent, Unavailable
from voice_server.hosts import is_loopback
from voice_server.plain_text import without_surrogates
from voice_server.redaction import redacted
from voice_server.transports.openai.wire import error_of
from voice_server.transports.sockets import disclosed
from voice_server.transports.webrtc.offer import MAX_OFFER_BYTES, Offer, read_offer

CALLER_HEADER, RESUME_HEADER = "Caller-Key", "Resume-Key"
BODY_SECONDS, SECONDS_PER_MIB = 10, 6  # a body that may be large has longer
LONGEST_CALLER = 200
MOST_PARTS = 16


def type_of(request: Request) -> str:
    return request.headers.get("content-type", "").split(";")[0].strip().lower()


def require_type(request: Request, media_type: str, what: str) -> None:
    """Raise a 415 unless the request has this media type.

    A page on another site cannot send the types that we require without a CORS preflight.
    """
    if type_of(request) != media_type:
        raise HTTPException(415, f"Send {what} with Content-Type: {media_type}.")


def own_path(connection: HTTPConnection) -> str:
    """Return the request's path without the prefix that the server is mounted under."""
    return str(connection.scope["path"].removeprefix(connection.scope.get("root_path", "")))


def location(connection: HTTPConnection, path: str) -> dict[str, str]:
    return {"Location": f"{connection.scope.get('root_path', '')}{path}"}


def is_direct(connection: HTTPConnection) -> bool:
    """Return whether the request comes from this machine, with no sign of a proxy.

    A plain nginx adds no header, but speaks HTTP/1.0.
    """
    forwarded = {"forwarded", "x-forwarded-for", "x-real-ip"}.intersection(connection.headers)
    proxied = forwarded or connection.scope.get("http_version") == "1.0"
    return not proxied and is_loopback(connection.client.host if connection.client else "")


def is_local(connection: HTTPConnection) -> bool:
    """Return whether the request is direct, and not from another site's page.

    That includes a site whose name has been pointed at loopback.
    """
    own = f"{'https' if connection.url.is_secure else 'http'}://{connection.url.netloc}"
    own_page = connection.headers.get("origin", own) == own
    return is_direct(connection) and own_page and is_loopback(connection.url.hostname or "")


def is_from_a_page(connection: HTTPConnection) -> bool:
    """Return whether a browser sent the request. No script can remove these headers."""
    return "origin" in connection.headers or "sec-fetch-site" in connection.headers


async def body_of(request: Request, limit: int) -> bytes:
    """Return the body, or refuse one that is over `limit` bytes, too slow or cut off."""
    too_large = HTTPException(413, f"The body is larger than {limit} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body, seconds = bytearray(), BODY_SECONDS + limit // 2**20 * SECONDS_PER_MIB
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                if len(body) + len(chunk) > limit:
                    raise too_large
                body += chunk
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {seconds} s.") from None
    except ClientDisconnect:
        raise BadRequest("The body was cut off.") from None
    return bytes(body)


async def parts_of(request: Request, limit: int) -> dict[str, bytes]:
    """Return the content of each part of a multipart body, by name. `limit` is for the whole body."""
    body = await body_of(request, limit)  # Starlette limits neither files, nor the total, nor the time

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    def as_sent(field: str) -> bytes:
        # Starlette reads a field that is not UTF-8 as Latin-1, which would hide that it is not text.
        return utf_8 if (utf_8 := field.encode()) in body else field.encode("latin-1")

    reading = Request(request.scope, receive)
    async with reading.form(max_files=MOST_PARTS, max_fields=MOST_PARTS, max_part_size=limit) as form:
        return {
            name: as_sent(part) if isinstance(part, str) else await part.read() for name, part in form.items()
        }


async def offer_in(request: Request) -> Offer:
    require_type(request, "application/sdp", "an SDP offer")
    return read_offer(await body_of(request, MAX_OFFER_BYTES))


def key_in(request: HTTPConnection, header: str) -> str | None:
    """Return the client's secret in `header`, or None. Raise `BadRequest` if it is malformed."""
    if (key := request.headers.get(header)) is not None and not re.fullmatch(r"[\w-]{22,128}", key, re.ASCII):
        raise BadRequest(f"{header} must be 22 to 128 random letters, digits, _ or -.")
    return key


def caller_of(request: HTTPConnection) -> str | None:
    """Return the caller id for the request's Caller-Key, or None if it has no key.

    The id is a hash of the key, so knowing a caller's id does not let anyone pose as them.
    """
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


async def error_response(connection: HTTPConnection, error: Exception) -> Response:
    """Return the JSON response for an error, in OpenAI's format under `/v1/`."""
    status, headers = 400 if isinstance(error, BadRequest) else 500, None
    if isinstance(error, StarletteHTTPException):  # FastAPI's is a subclass
        status, headers, error = error.status_code, error.headers, BadRequest(error.detail)
    elif isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        status, error = 422, BadRequest(f"{problem['loc'][-1]}: {problem['msg']}.")
    elif isinstance(error, TooFrequent):
        status, headers = 429, {"Retry-After": "2"}
    elif isinstance(error, CallRefused):
        status, error = 403, BadRequest(str(error))
    elif isinstance(error, Unavailable | StoreError):
        status, headers = 503, {"Retry-After": "2"}
    if own_path(connection).startswith("/v1/"):
        return JSONResponse({"error": error_of(error)}, status, headers)
    # A client's own text may be quoted, and JSON lets that hold half a surrogate pair.
    return JSONResponse({"detail": without_surrogates(redacted(disclosed(error)))}, status, headers)

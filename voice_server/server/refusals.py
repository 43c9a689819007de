"""Turns an error into its response."""

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from voice_server.errors import BadRequest, CallRefused, StoreError, Unavailable
from voice_server.redaction import redacted
from voice_server.server.requests import own_path
from voice_server.transports.disclosure import disclosed
from voice_server.transports.openai.wire import error_of


async def explain(connection: HTTPConnection, error: Exception) -> Response:
    status, headers = 400 if isinstance(error, BadRequest) else 500, None
    if isinstance(error, HTTPException):
        status, headers, error = error.status_code, error.headers, BadRequest(error.detail)
    elif isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        status, error = 422, BadRequest(f"{problem['loc'][-1]}: {problem['msg']}.")
    elif isinstance(error, CallRefused):
        status, error = 403, BadRequest(str(error))
    elif isinstance(error, Unavailable | StoreError):
        status, headers = 503, {"Retry-After": "2"}
    if own_path(connection).startswith("/v1/"):
        return JSONResponse({"error": error_of(error)}, status, headers)
    # A client's own text may be quoted, and JSON lets that hold half a surrogate pair.
    return JSONResponse(
        {"detail": redacted(disclosed(error)).encode(errors="replace").decode()}, status, headers
    )

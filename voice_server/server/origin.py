"""Checks a request's Origin and Host headers before any route sees it."""

from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from voice_server.hosts import OWN_BROWSER, is_loopback
from voice_server.server.requests import error_response, own_path
from voice_server.settings import Settings

HEALTH = ("/healthz", "/readyz")


class OriginMiddleware:
    """ASGI middleware that refuses pages of other origins, and unknown host names.

    Unless the server is `mounted`, it also answers under the path of its `public_url`.
    """

    def __init__(self, app: ASGIApp, settings: Settings, *, mounted: bool, only_twilio: bool) -> None:
        self._app, self._public = app, urlsplit(settings.public_url or "")
        self._origins = {
            _origin_of(url) for url in (*settings.allowed_origins, settings.public_url) if url is not None
        }
        self._checks_host = is_loopback(settings.host) and not mounted
        self._only_twilio = only_twilio
        self._prefix = "" if mounted else self._public.path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if self._prefix:  # which a proxy may or may not have taken off
            path = scope["path"]
            whole = path if f"{path}/".startswith(f"{self._prefix}/") else self._prefix + path
            scope = {**scope, "root_path": self._prefix, "path": whole}
        if problem := self._problem_with(connection := HTTPConnection(scope)):
            return await (await error_response(connection, HTTPException(403, problem)))(scope, receive, send)
        return await self._app(scope, receive, send)

    def _problem_with(self, connection: HTTPConnection) -> str | None:
        if OWN_BROWSER in connection.headers.get("user-agent", ""):
            return "An agent's own browser is not served."
        if self._only_twilio and not (
            (path := own_path(connection)).startswith("/twilio/") or path in HEALTH
        ):
            return "With no VOICE_SERVER_API_KEY, this server answers only Twilio. Set one for anything else."
        origin, host = (connection.headers.get(name, "").lower() for name in ("origin", "host"))
        if origin and origin not in self._origins and origin.partition("://")[2] != host:
            return f"Pages of {origin[:100]} are not among the allowed_origins."
        # Another site can make its own name mean loopback, and then its page is on our origin.
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self._checks_host or is_loopback(name) or name.endswith(".localhost"):
            return None
        if name != self._public.hostname:
            return f"This server does not answer to {name[:100]!r}. Behind a proxy, set public_url."
        return None


def _origin_of(url: str) -> str:
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc}".removesuffix(":443" if parts.scheme == "https" else ":80")

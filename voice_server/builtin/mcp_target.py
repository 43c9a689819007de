"""Parses the address of an MCP server, and keeps its secrets out of messages."""

import re
import shlex
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from voice_server.hosts import http_client, is_http

if TYPE_CHECKING:
    import httpx2

SCRIPT_OR_PACKAGE = re.compile(r"[\w./-]+\.(py|[cm]?js|ts)|@[\w-]+/[\w.@-]+|mcp[-_][\w-]+")
MAX_EVENT_BYTES = 64 * 2**20


class Target:
    """The URL or command of an MCP server. `name` is safe to log.

    `credentials` names where the author gave any, for advice on a refusal.
    """

    def __init__(
        self,
        target: str | Sequence[str],
        env: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
        auth: "httpx2.Auth | None",
    ) -> None:
        import httpx2

        self._env, self._headers = dict(env or {}), dict(headers or {})
        self._url, self._command, self._auth = "", [], auth
        self.credentials = "auth=" if auth else "headers=" if headers else None
        if not isinstance(auth, httpx2.Auth | None):
            raise TypeError("mcp_server: auth takes an httpx2.Auth, as those of mcp.client.oauth are")
        secrets = [*self._env.values(), *self._headers.values()]
        if isinstance(target, str) and re.match(r"\w+://", target):
            if not is_http(target) or env:
                raise ValueError("mcp_server: a URL must be http or https, and takes headers, not env")
            self._url, parts = target, urlsplit(target)
            self.name = parts.netloc.rpartition("@")[2]
            self.credentials = self.credentials or ("the URL" if parts.query or parts.username else None)
            secrets += [target, parts.query, parts.password or "", *dict(parse_qsl(parts.query)).values()]
        else:
            self._command = shlex.split(target) if isinstance(target, str) else list(map(str, target))
            if not self._command or headers or auth:
                raise ValueError(
                    "mcp_server: a command must not be empty, and takes env, not headers or auth"
                )
            scripts = [word for word in self._command[1:] if SCRIPT_OR_PACKAGE.fullmatch(word)]
            self.name = " ".join(PurePath(word).name for word in [self._command[0], *scripts[:1]])
        words = {word for secret in secrets for word in secret.split() if len(word) > 3}
        self._secrets = sorted(words, key=len, reverse=True)

    def explain(self, error: BaseException) -> str:
        """Return an error's message, without the secrets in the server's URL, headers or variables."""
        text = str(error) or type(error).__name__
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return re.sub(r"(://\S*?)\?\S+", r"\1", text)[:500].rstrip(".")

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        """Connect to the URL or start the command, and yield the SDK's pair of streams."""
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        from voice_server.builtin.mcp_access import note_response
        from voice_server.builtin.mcp_filtering import filter_response, filtered_command

        if self._url:
            http = http_client(self._url, self._headers)
            http.headers["accept-encoding"] = "identity"  # which the filter can read
            http.event_hooks["response"] += [note_response, filter_response]
            if self._auth:
                http.auth = self._auth
            async with (
                http,
                streamable_http_client(
                    self._url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES
                ) as pair,
            ):
                yield pair
        else:
            command, *arguments = filtered_command(self._command, self._env.get("PATH"))
            server = StdioServerParameters(command=command, args=arguments, env=self._env)
            async with stdio_client(server, errlog=sys.__stderr__ or sys.stderr) as pair:
                yield pair

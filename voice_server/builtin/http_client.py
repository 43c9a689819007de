"""The HTTP client of the built-in tools."""

from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from voice_server.hosts import may_use_proxy

if TYPE_CHECKING:
    import httpx2


def is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def http_client(url: str, headers: Mapping[str, str] | None = None) -> "httpx2.AsyncClient":
    """It follows no redirects and has no timeout: each user sets one deadline for the whole exchange."""
    import httpx2

    return httpx2.AsyncClient(
        headers=headers, timeout=None, follow_redirects=False, trust_env=may_use_proxy(url)
    )

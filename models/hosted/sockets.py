"""Opens a WebSocket to a provider."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidHandshake, InvalidStatus

from voice_server.engines.provider_socket import LARGEST_MESSAGE, ProviderSocket
from voice_server.hosts import may_use_proxy

from .account import Account

CONNECT_SECONDS, CLOSE_SECONDS = 5, 1


def query_of(fields: Mapping[str, Any]) -> str:
    """Return fields as a URL's query, with booleans in lower case."""
    written = {
        name: json.dumps(value) if isinstance(value, bool) else value for name, value in fields.items()
    }
    return urlencode(written, doseq=True)


async def open_socket(account: Account, path: str, headers: Mapping[str, str]) -> ClientConnection:
    """Connect to a path and query under the account's base URL, or raise `ProviderError` with the cause."""
    url = account.url.replace("http", "ws", 1) + path
    try:
        return await _WithoutRedirects(
            url,
            additional_headers=headers,
            compression=None,
            proxy=may_use_proxy(url) or None,
            open_timeout=CONNECT_SECONDS,
            close_timeout=CLOSE_SECONDS,
            max_size=LARGEST_MESSAGE,
            create_connection=ProviderSocket,
        )
    except InvalidStatus as error:
        answer = error.response
        detail = bytes(answer.body).decode(errors="replace")
        raise account.refusal(answer.status_code, detail, dict(answer.headers.raw_items())) from None
    except (OSError, InvalidHandshake) as error:
        raise account.unreachable(error) from None


class _WithoutRedirects(connect):
    """A connection that follows no redirect, which would take a key in a maker's own header along."""

    def process_redirect(self, exc: Exception) -> Exception:
        return exc

"""Short-lived keys for browsers. One may be used again until it expires."""

import secrets
import time
from typing import Literal

from pydantic import Field

from voice_server.errors import Unavailable

from .realtime_config import SessionConfig, updated
from .wire import Fields, Json, checked, new_id

PREFIX = "ek_"  # the JavaScript SDK refuses any other key in a browser
MOST_SECRETS = 10_000


class _Expiry(Fields):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class ClientSecrets:
    def __init__(self) -> None:
        self._live: dict[str, tuple[float, SessionConfig]] = {}

    def mint(self, request: Json) -> Json:
        expiry = checked(_Expiry, request.get("expires_after") or {}, "expires_after")
        config, now = updated(SessionConfig(), request.get("session") or {}), time.time()
        if len(self._live) >= MOST_SECRETS:
            self._live = {value: each for value, each in self._live.items() if each[0] > now}
        if len(self._live) >= MOST_SECRETS:
            raise Unavailable(f"There are {MOST_SECRETS} client secrets that have not expired.")
        value, expires = PREFIX + secrets.token_hex(24), int(now) + expiry.seconds
        self._live[value] = expires, config
        return {"value": value, "expires_at": expires, "session": config.shown(new_id("sess"))}

    def config_for(self, key: str) -> SessionConfig | None:
        """None for a secret that is unknown or has expired."""
        if not key.startswith(PREFIX):
            return SessionConfig()
        expires, config = self._live.get(key, (0, None))
        return config if time.time() < expires else None

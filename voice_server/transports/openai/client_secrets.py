"""Short-lived keys for browsers. One may be used again until it expires."""

import hashlib
import secrets
import time
from contextlib import suppress
from typing import Literal

from pydantic import Field

from voice_server.errors import StoreError, Unavailable
from voice_server.store import claims
from voice_server.store.database import Database

from .realtime_config import SessionConfig, updated
from .wire import Fields, Json, checked, new_id

SECRET_PREFIX = "ek_"  # the JavaScript SDK refuses any other key in a browser
MOST_SECRETS = 10_000


class _Expiry(Fields):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class ClientSecrets:
    def __init__(self) -> None:
        self._live: dict[str, tuple[float, SessionConfig]] = {}

    async def mint(self, request: Json, database: Database) -> Json:
        expiry = checked(_Expiry, request.get("expires_after") or {}, "expires_after")
        config, now = updated(SessionConfig(), request.get("session") or {}), time.time()
        if len(self._live) >= MOST_SECRETS:
            self._live = {value: each for value, each in self._live.items() if each[0] > now}
        if len(self._live) >= MOST_SECRETS:
            raise Unavailable(f"There are {MOST_SECRETS} client secrets that have not expired.")
        value, expires = SECRET_PREFIX + secrets.token_hex(24), int(now) + expiry.seconds
        self._live[value] = expires, config
        with suppress(StoreError):  # then only this server knows it
            await claims.claim(database, _name_of(value), expires, config.model_dump_json())
        return {"value": value, "expires_at": expires, "session": config.shown(new_id("sess"))}

    async def config_for(self, key: str, database: Database) -> SessionConfig | None:
        """None for a secret that is unknown or has expired."""
        if key in self._live:
            expires, config = self._live[key]
            return config if time.time() < expires else None
        stored = await claims.look_up(database, _name_of(key))
        return SessionConfig.model_validate_json(stored) if stored else None


def _name_of(secret: str) -> str:
    return f"secret {hashlib.sha256(secret.encode()).hexdigest()}"

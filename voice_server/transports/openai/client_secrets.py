"""Client secrets: short-lived keys for browsers, which may be reused until they expire."""

import base64
import hmac
import json
import secrets
import time
from typing import Literal, Protocol

from cryptography.fernet import Fernet
from pydantic import Field

from voice_server.errors import StoreError, Unavailable
from voice_server.store import claims
from voice_server.store.database import Database
from voice_server.store.projects import Project

from .realtime_config import SessionConfig, updated
from .wire import Fields, Json, checked, new_id

SECRET_PREFIX = "ek_"  # the JavaScript SDK refuses any other key in a browser
MOST_SECRETS, MOST_MIB = 10_000, 256


class _Expiry(Fields):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class Grant(Fields):
    """What a secret grants: a session's configuration, and the identity of whoever minted it."""

    config: SessionConfig
    minter: Json


class SecretStore(Protocol):
    """Where secrets are kept, so that they outlast a restart and hold on every replica."""

    database: Database
    project: Project


class ClientSecrets:
    """Mints client secrets and looks them up, in memory first and then in the store."""

    def __init__(self) -> None:
        self._live: dict[str, tuple[float, str]] = {}  # as JSON, which takes far less room than its values
        self._bytes = 0

    async def mint(self, request: Json, minter: Json, store: SecretStore) -> Json:
        expiry = checked(_Expiry, request.get("expires_after") or {}, "expires_after")
        config, now = updated(SessionConfig(), request.get("session") or {}), time.time()
        if self._is_full():
            self._live = {value: each for value, each in self._live.items() if each[0] > now}
            self._bytes = sum(len(grant) for _, grant in self._live.values())
        if self._is_full():
            raise Unavailable(f"{MOST_SECRETS} client secrets, or {MOST_MIB} MiB of them, have not expired.")
        value, expires = SECRET_PREFIX + secrets.token_hex(24), int(now) + expiry.seconds
        self._live[value] = expires, (grant := json.dumps(Grant(config=config, minter=minter).model_dump()))
        self._bytes += len(grant)
        sealed = _seal_of(value).encrypt(grant.encode()).decode()
        try:
            await claims.claim(store.database, _name_of(value, store), expires, sealed)
        except StoreError:  # until it is stored, only this server knows it
            claims.claim_later(store.database, _name_of(value, store), expires, sealed)
        return {"value": value, "expires_at": expires, "session": config.shown(new_id("sess"))}

    async def grant_of(self, key: str, store: SecretStore) -> Grant | None:
        """Return a secret's grant, or None if it is unknown, another project's or expired."""
        if key in self._live:
            expires, grant = self._live[key]
            return Grant.model_validate(json.loads(grant)) if time.time() < expires else None
        sealed = await claims.look_up(store.database, _name_of(key, store))
        return Grant.model_validate(json.loads(_seal_of(key).decrypt(sealed))) if sealed else None

    def _is_full(self) -> bool:
        return len(self._live) >= MOST_SECRETS or self._bytes >= MOST_MIB * 2**20


def _name_of(secret: str, store: SecretStore) -> str:
    return f"secret {hmac.digest(secret.encode(), f'name {store.project.id}'.encode(), 'sha256').hex()}"


def _seal_of(secret: str) -> Fernet:
    """Return the cipher for a secret's grant. The store never has the secret, so it cannot read the grant."""
    return Fernet(base64.urlsafe_b64encode(hmac.digest(secret.encode(), b"seal", "sha256")))

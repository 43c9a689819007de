"""Tokens for browsers. Each is encrypted with the server's key, starts one call and reaches only that."""

import asyncio
import base64
import hmac
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from fastapi import HTTPException

from voice_server.errors import BadRequest, StoreError
from voice_server.server.call_manager import CallManager
from voice_server.store import claims

PREFIX = "vt_"
USUAL_SECONDS, LONGEST_SECONDS = 300, 3600
MOST_BYTES = 4096  # it must fit in a header
STORE_SECONDS = 1.0
FEW_TOKENS = 100  # spent ones are looked through each time that their number has doubled


@dataclass(frozen=True)
class Token:
    """The contents of a token."""

    id: str
    project: str  # several may share a key
    expires: float
    caller: str | None
    metadata: dict[str, Any]


class Tokens:
    """Mints and reads tokens, and keeps track of those that have been spent."""

    def __init__(self, key: str, call_manager: CallManager) -> None:
        self._seal = Fernet(base64.urlsafe_b64encode(hmac.digest(key.encode(), b"tokens", "sha256")))
        self._call_manager = call_manager
        self._spent: dict[str, tuple[float, str | None]] = {}  # its expiry, and its call
        self._tidy_at = FEW_TOKENS

    def mint(self, caller: str | None, metadata: dict[str, Any], seconds: object) -> dict[str, Any]:
        if isinstance(seconds, bool) or not (
            isinstance(seconds, int | float) and 0 < seconds <= LONGEST_SECONDS
        ):
            raise BadRequest(f'"seconds" must be a number above 0, and at most {LONGEST_SECONDS}.')
        token = Token(
            secrets.token_hex(16),
            self._call_manager.ready().project.id,
            time.time() + seconds,
            caller,
            metadata,
        )
        if len(contents := json.dumps(asdict(token)).encode()) > MOST_BYTES:
            raise BadRequest(f"A token holds at most {MOST_BYTES} bytes of metadata.")
        sealed = self._seal.encrypt(contents).decode().rstrip("=")
        return {"token": PREFIX + sealed, "expires_at": int(token.expires)}

    def read(self, text: str) -> Token | None:
        """Return the token in `text`, or None if it is invalid, another project's or expired.

        An expired token stays valid for as long as its call is live.
        """
        sealed = text.removeprefix(PREFIX)
        try:
            token = Token(**json.loads(self._seal.decrypt(sealed + "=" * (-len(sealed) % 4))))
        except (InvalidToken, ValueError, TypeError):
            return None
        is_ours, (_, call_id) = (
            token.project == self._call_manager.ready().project.id,
            self._spent.get(token.id, (0, None)),
        )
        return token if is_ours and self._is_current(token.expires, call_id) else None

    async def spend(self, token: Token) -> None:
        """Mark the token as used, or raise a 401 if it already is.

        Other servers learn of it through the store. If the store is down, the call is still allowed.
        """
        database, is_first = self._call_manager.ready().database, token.id not in self._spent
        if is_first:
            if len(self._spent) >= self._tidy_at:
                self._spent = {name: each for name, each in self._spent.items() if self._is_current(*each)}
                self._tidy_at = 2 * len(self._spent) + FEW_TOKENS
            self._spent[token.id] = token.expires, None
            try:
                claiming = claims.claim(database, f"token {token.id}", token.expires)
                is_first = await asyncio.wait_for(claiming, STORE_SECONDS)
            except (StoreError, TimeoutError):
                claims.claim_later(database, f"token {token.id}", token.expires)
        if not is_first:
            raise HTTPException(401, "The token has been used. Each starts one call.")

    def bind(self, token: Token, call_id: str) -> None:
        self._spent[token.id] = token.expires, call_id

    @asynccontextmanager
    async def refunded_on_error(self, token: Token) -> AsyncIterator[None]:
        """Make the token usable again if the block raises, as it does for a full server or a bad offer."""
        try:
            yield
        except BaseException:
            self._spent.pop(token.id, None)
            if backend := self._call_manager.backend:
                with suppress(StoreError):  # the next try may be at another worker, and at once
                    await claims.claim_later(backend.database, f"token {token.id}", 0, wait=STORE_SECONDS)
            raise

    def _is_current(self, expires: float, call_id: str | None) -> bool:
        return time.time() < expires or bool(call_id and self._call_manager.live(call_id))

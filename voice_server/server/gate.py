"""Who gets in, and what is known of them."""

import base64
import json
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.requests import HTTPConnection

from voice_server.call.call import Call
from voice_server.call_info import CallInfo
from voice_server.server.requests import caller_of, require_local
from voice_server.server.switchboard import Switchboard
from voice_server.server.throttle import Throttle
from voice_server.server.tokens import Token, Tokens

Dependency = Callable[..., Any]
KEY_SUBPROTOCOL = "openai-insecure-api-key."


async def _anyone() -> None:
    return


async def _nobody() -> None:
    raise HTTPException(403, "This route is off. It needs mount(..., operator=...).")


class Gate:
    """FastAPI dependencies, for each kind of route. An application's own take the place of the key."""

    def __init__(
        self,
        switchboard: Switchboard,
        authenticate: Dependency | None = None,
        operator: Dependency | None = None,
        *,
        mounted: bool = False,
    ) -> None:
        key = switchboard.settings.api_key
        self._switchboard, self._key = switchboard, key.get_secret_value() if key else ""
        self._throttle = Throttle(switchboard.settings.offers_per_minute)
        self.tokens = Tokens(self._key, switchboard) if self._key else None
        self._authenticate = authenticate or (self._key_or_token if self._key else _anyone)
        keyless = (_nobody, _nobody) if mounted else (require_local, _anyone)
        # Operators see all calls, and can place one. Services are tasks and metrics.
        self.operators: Dependency = operator or (self._key_alone if self._key else keyless[0])
        self.services: Dependency = operator or (self._key_alone if self._key else keyless[1])

    def for_callers(self) -> Any:
        async def keep(
            connection: HTTPConnection, identity: Annotated[object, Depends(self._authenticate)]
        ) -> None:
            if identity is False:
                raise HTTPException(401, "Not signed in.")
            connection.state.voice_identity = identity

        return Depends(keep)

    def count_offer(self, connection: HTTPConnection) -> None:
        self._throttle.spend(connection.client.host if connection.client else "")

    @asynccontextmanager
    async def admitted(
        self, connection: HTTPConnection, transport: str, pipeline: str | None, to_number: str | None = None
    ) -> AsyncIterator[Call]:
        """The call starts when the block ends. If that raises, its slot and its token are given back."""
        board, token = self._switchboard, connection.state.voice_identity
        info = _info_of(connection, transport, to_number)
        if not (self.tokens and isinstance(token, Token)):
            with board.admit(await board.agent_for(info), info, pipeline=pipeline) as call:
                yield call
            return
        await self.tokens.spend(token)
        with (
            self.tokens.refunded_on_error(token),
            board.admit(await board.agent_for(info), info, pipeline=pipeline) as call,
        ):
            yield call
            self.tokens.bind(token, call.id)

    async def _key_alone(self, connection: HTTPConnection) -> None:
        if not self._has_key(connection):
            raise _refusal(connection, "This needs the server's key: Authorization: Bearer KEY.")

    async def _key_or_token(self, connection: HTTPConnection) -> Token | None:
        assert self.tokens
        named = connection.path_params.get("call_id") or connection.query_params.get("call_id")
        if self._has_key(connection) or (getattr(connection.state, "client_secret", None) and not named):
            return None
        if not (token := self.tokens.read(credential_of(connection))):
            raise _refusal(connection, "This needs the server's key, or a token that has not expired.")
        if named and named != self.tokens.call_of(token):
            raise HTTPException(403, "A token reaches only the call that it started.")
        return token

    def _has_key(self, connection: HTTPConnection) -> bool:
        return secrets.compare_digest(credential_of(connection).encode(), self._key.encode())


def credential_of(connection: HTTPConnection) -> str:
    """Never from the address, which ends up in logs. A browser's WebSocket can only offer a subprotocol."""
    for offered in connection.scope.get("subprotocols", ()):
        if offered.startswith(KEY_SUBPROTOCOL):
            return str(offered.removeprefix(KEY_SUBPROTOCOL))
    scheme, _, value = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return value.strip() if scheme.lower() == "bearer" else ""


def _refusal(connection: HTTPConnection, message: str) -> HTTPException:
    """A browser that has no token is made to ask for the key, as the password of any user."""
    headers = connection.headers
    in_our_page = headers.get("sec-fetch-site") in ("same-origin", "none")
    asks = in_our_page and not headers.get("authorization", "").lower().startswith("bearer")
    return HTTPException(401, message, {"WWW-Authenticate": 'Basic realm="API key"' if asks else "Bearer"})


def _info_of(connection: HTTPConnection, transport: str, to_number: str | None) -> CallInfo:
    """The application's own dependency may give the caller's id, or a mapping with that and metadata."""
    identity, metadata = connection.state.voice_identity, {}
    if isinstance(identity, Token):
        metadata, identity = identity.metadata, identity.caller
    elif isinstance(identity, Mapping):
        metadata = json.loads(json.dumps(dict(identity), default=str))
        identity = metadata.pop("caller", None)
    caller = (
        str(identity) if isinstance(identity, str | int) and identity is not True else caller_of(connection)
    )
    headers, query = dict(connection.headers), dict(connection.query_params)
    return CallInfo(transport, None, to_number, False, caller, metadata, headers, query)

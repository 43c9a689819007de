"""Who gets in: to place a call, to reach one, or to operate the server."""

import base64
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from weakref import WeakValueDictionary

from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from starlette.exceptions import HTTPException, WebSocketException

from voice_server.call.managed import ManagedCall
from voice_server.server.call_manager import CallManager
from voice_server.server.exposure import Exposure, exposure_of
from voice_server.server.guard import Dependency, Guard
from voice_server.server.identity import Identity, identity_from, mark
from voice_server.server.requests import is_direct, is_from_a_page, is_local
from voice_server.server.throttle import Throttle
from voice_server.server.tokens import Token, Tokens

__all__ = ["Auth", "Dependency", "credential_of"]

log = logging.getLogger("voice_server")
KEY_SUBPROTOCOL = "openai-insecure-api-key."
NOT_THEIRS = (
    "A call is reached only by an operator, or by whoever placed it: with the same sign-in or token, "
    "or else the same Resume-Key or Caller-Key."
)


class Auth:
    """`callers`, `makers` and `operators` are the FastAPI dependencies of the three kinds of route."""

    def __init__(
        self,
        call_manager: CallManager,
        authenticate: Dependency | None = None,
        operator: Dependency | None = None,
        *,
        mounted: bool = False,
    ) -> None:
        settings, self._call_manager, self._mounted = call_manager.settings, call_manager, mounted
        self._exposure = exposure_of(settings, mounted=mounted, authenticated=bool(authenticate))
        self._key = settings.api_key.get_secret_value() if settings.api_key else ""
        self._authenticate = Guard(authenticate, 401, "Not signed in.") if authenticate else None
        self._operator = Guard(operator, 403, "Not an operator.") if operator else None
        self._throttle = Throttle(settings.offers_per_minute)
        self._placed = WeakValueDictionary[
            str, ManagedCall
        ]()  # a call that has just ended may not be stored yet
        self.tokens = Tokens(self._key, call_manager) if self._key else None
        self.serves_only_twilio = self._exposure is Exposure.TWILIO_ONLY and not operator

    async def callers(self, connection: HTTPConnection) -> None:
        """Lets in those who may place a call. A client secret stands for whoever minted it."""
        minter = getattr(connection.state, "voice_minter", None)
        if minter and self._exposure is Exposure.GUARDED:
            connection.state.voice_identity = minter
        else:
            connection.state.voice_identity = await self._identify(connection)

    async def makers(self, connection: HTTPConnection, call_id: str) -> None:
        """Lets in whoever placed the call, and operators. To others, an unknown call looks the same."""
        if self._has_key(connection):
            return
        try:
            if not await self._has_made(connection, call_id):
                raise HTTPException(403, NOT_THEIRS)
        except Exception:
            if not await self._is_operator(connection):
                raise

    async def operators(self, connection: HTTPConnection) -> None:
        """Lets in those who may see every call, read metrics, start tasks, mint tokens and dial."""
        if self._has_key(connection):
            return
        if self._operator:
            await self._operator.answer(connection)
        elif self._key:
            raise _refusal(connection, "This needs the server's key: Authorization: Bearer KEY.")
        elif self._mounted:
            raise HTTPException(403, "This route is off. It needs mount(..., operator=...).")
        elif self._exposure is not Exposure.LOCAL:  # a proxy or a tunnel can make any request look local
            raise HTTPException(403, "allow_no_key opens only calls. This needs VOICE_SERVER_API_KEY.")
        elif not is_local(connection):
            raise HTTPException(403, "With no VOICE_SERVER_API_KEY, this can be done only at localhost.")

    async def is_back_end(self, connection: HTTPConnection) -> bool:
        """Whether it speaks for the author. At localhost with no key, a page is the caller's."""
        if self._exposure is Exposure.LOCAL and is_from_a_page(connection):
            return False
        return await self._is_operator(connection)

    def count_offer(self, connection: HTTPConnection) -> None:
        self._throttle.spend(connection.client.host if connection.client else "")

    @asynccontextmanager
    async def admitted(
        self, connection: HTTPConnection, transport: str, pipeline: str | None, to_number: str | None = None
    ) -> AsyncIterator[ManagedCall]:
        """The call starts when the block ends. If that raises, its slot and its token are given back."""
        board, who = self._call_manager, connection.state.voice_identity
        identity = Identity(who.caller, who.metadata) if isinstance(who, Token) else who
        info, makers = identity.info(connection, transport, to_number), _makers(who, connection)
        async with AsyncExitStack() as stack:
            if tokens := self.tokens if isinstance(who, Token) else None:
                await tokens.spend(who)
                stack.enter_context(tokens.refunded_on_error(who))
            call = stack.enter_context(board.admit(await board.agent_for(info), info, pipeline=pipeline))
            call.maker, self._placed[call.id] = next(iter(makers), None), call
            yield call
            if tokens:
                tokens.bind(who, call.id)

    async def _identify(self, connection: HTTPConnection) -> Identity | Token:
        if self._authenticate:
            return identity_from(await self._authenticate.answer(connection))
        if self.tokens and not self._has_key(connection):
            if not (token := self.tokens.read(credential_of(connection))):
                raise _refusal(connection, "This needs the server's key, or a token that has not expired.")
            return token
        if self._exposure is Exposure.TWILIO_ONLY:
            raise HTTPException(403, "Calls come only by phone. Others need mount(..., authenticate=...).")
        if self._exposure is Exposure.LOCAL and not is_direct(connection):
            raise HTTPException(
                403, "Behind a proxy, set public_url, and VOICE_SERVER_API_KEY or allow_no_key."
            )
        return Identity()

    async def _has_made(self, connection: HTTPConnection, call_id: str) -> bool:
        makers = _makers(await self._identify(connection), connection)
        if call := self._placed.get(call_id):
            return call.maker in makers
        if not call_id.isalnum():
            return False
        return any([await self._call_manager.ready().archive.made_by(call_id, each) for each in makers])

    async def _is_operator(self, connection: HTTPConnection) -> bool:
        try:
            await self.operators(connection)
        except (HTTPException, WebSocketException, RequestValidationError):
            return False
        except Exception as error:
            log.warning("The operator dependency failed, so the request is not an operator's: %r", error)
            return False
        return True

    def _has_key(self, connection: HTTPConnection) -> bool:
        given = credential_of(connection).encode()
        return bool(self._key) and secrets.compare_digest(given, self._key.encode())


def _makers(who: Identity | Token, connection: HTTPConnection) -> list[str]:
    """A token reaches only the call that it started, whoever it names."""
    return [mark("token", who.id)] if isinstance(who, Token) else who.makers(connection)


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

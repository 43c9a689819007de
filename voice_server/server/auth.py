"""Decides who may place a call, reach an existing one or operate the server, and how often."""

import base64
import logging
import math
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from enum import Enum, auto
from weakref import WeakValueDictionary

from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from starlette.exceptions import HTTPException, WebSocketException

from voice_server.call.managed import ManagedCall
from voice_server.errors import VoiceServerError
from voice_server.server.call_manager import CallManager
from voice_server.server.guard import Dependency, Guard
from voice_server.server.identity import Identity, identity_from, mark
from voice_server.server.pending_offers import client_at
from voice_server.server.placement import is_first_attempt
from voice_server.server.requests import CALLER_HEADER, RESUME_HEADER, is_direct, is_from_a_page, is_local
from voice_server.server.tokens import Token, Tokens
from voice_server.settings import Settings
from voice_server.token_bucket import TokenBucket

__all__ = ["Auth", "Dependency", "Exposure", "credential_of", "exposure_of"]

log = logging.getLogger("voice_server")
KEY_SUBPROTOCOL = "openai-insecure-api-key."
NOT_THEIRS = (
    "A call is reached only by an operator, or by whoever placed it: with the same sign-in or token, "
    "or else the same Resume-Key or Caller-Key."
)
MOST_THROTTLED_CLIENTS = 10_000  # then the one that has been quiet longest is forgotten


class Exposure(Enum):
    """Who may place a call without showing credentials."""

    GUARDED = auto()  # a call needs the key, a token, or the application's sign-in
    PUBLIC = auto()  # anyone may call
    LOCAL = auto()  # whoever is on this machine may
    TWILIO_ONLY = auto()  # calls come only by the phone lines


def exposure_of(settings: Settings, *, mounted: bool = False, authenticated: bool = False) -> Exposure:
    """Return the server's exposure, or raise if the settings would leave it open by mistake.

    Only settings decide it, because behind a proxy a stranger's request can look just like a local one.
    """
    if settings.api_key or authenticated:
        return Exposure.GUARDED
    if settings.allow_no_key:
        return Exposure.PUBLIC
    if settings.twilio_auth_token and settings.twilio_auth_token.get_secret_value().strip():
        return Exposure.TWILIO_ONLY
    if mounted:
        raise VoiceServerError(
            "mount() with no authenticate would let anyone call. "
            "Pass authenticate=..., or set VOICE_SERVER_API_KEY. If anyone may call, pass allow_no_key=True."
        )
    if settings.public_url:
        raise VoiceServerError(
            "A public_url with no key would let anyone in. "
            "Set VOICE_SERVER_API_KEY. If anyone may call, pass --allow-no-key true."
        )
    return Exposure.LOCAL


class Throttle:
    """Limits how often each client address may try to start a call."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._clients: dict[str, TokenBucket] = {}

    def spend(self, address: str) -> bool:
        """Count an offer, and return whether it is within the limit."""
        allowance = self._clients.pop(client := client_at(address), None)
        self._clients[client] = allowance = allowance or TokenBucket(self._per_minute / 60, self._per_minute)
        if len(self._clients) > MOST_THROTTLED_CLIENTS:
            del self._clients[next(iter(self._clients))]
        return allowance.spend()


class Auth:
    """Authenticates requests and admits their calls.

    `callers`, `makers` and `operators` are the FastAPI dependencies of the three kinds of route.
    """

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
        self.throttle = Throttle(settings.offers_per_minute)
        self._placed = WeakValueDictionary[
            str, ManagedCall
        ]()  # a call that has just ended may not be stored yet
        self.tokens = Tokens(self._key, call_manager) if self._key else None
        self.serves_only_twilio = self._exposure is Exposure.TWILIO_ONLY and not operator

    async def callers(self, connection: HTTPConnection) -> None:
        """Require a client that may place a call. A client secret has the identity of whoever minted it."""
        minter = getattr(connection.state, "voice_minter", None)
        if minter and self._exposure is Exposure.GUARDED:
            connection.state.voice_identity = minter
        else:
            connection.state.voice_identity = await self._identify(connection)

    async def makers(self, connection: HTTPConnection, call_id: str) -> None:
        """Require whoever placed the call, or an operator. Others cannot tell whether the call exists."""
        if self._has_key(connection):
            return
        try:
            if not await self._has_made(connection, call_id):
                raise HTTPException(403, NOT_THEIRS)
        except Exception:
            if not await self._is_operator(connection):
                raise

    async def operators(self, connection: HTTPConnection) -> None:
        """Require an operator, who may see every call, read metrics, start tasks, mint tokens and dial."""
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
        """Return whether the request comes from the author's back end.

        At localhost with no key, a request from a browser page counts as the caller's.
        """
        if self._exposure is Exposure.LOCAL and is_from_a_page(connection):
            return False
        return await self._is_operator(connection)

    async def may_read_everything(self, connection: HTTPConnection) -> bool:
        """Return whether the request gets a call's whole journal, and not only what its caller may see.

        At localhost with no key, a program that shows a caller's credentials counts as that caller.
        """
        has_own_key = RESUME_HEADER in connection.headers or CALLER_HEADER in connection.headers
        if self._exposure is Exposure.LOCAL and (has_own_key or credential_of(connection)):
            return False
        return await self.is_back_end(connection)

    async def count_offer(self, connection: HTTPConnection) -> None:
        """Count an attempt to connect against its address's limit, and raise a 429 past that limit."""
        if not is_first_attempt.get():
            return
        address, others = connection.client.host if connection.client else "", self._call_manager.others
        is_allowed = await others.spend_offer(address) if others else None
        if not (self.throttle.spend(address) if is_allowed is None else is_allowed):
            most = self._call_manager.settings.offers_per_minute
            raise HTTPException(
                429,
                f"This client is past its limit of {most} offers a minute (offers_per_minute).",
                {"Retry-After": str(math.ceil(60 / most))},
            )

    @asynccontextmanager
    async def admitted(
        self, connection: HTTPConnection, transport: str, pipeline: str | None, to_number: str | None = None
    ) -> AsyncIterator[ManagedCall]:
        """Yield a new call for the request, and start it when the block ends.

        If the block raises, the call's slot and its token are given back.
        """
        manager, who = self._call_manager, connection.state.voice_identity
        identity = Identity(who.caller, who.metadata) if isinstance(who, Token) else who
        info, makers = identity.info(connection, transport, to_number), _makers(who, connection)
        async with AsyncExitStack() as stack:
            if tokens := self.tokens if isinstance(who, Token) else None:
                await tokens.spend(who)
                await stack.enter_async_context(tokens.refunded_on_error(who))
            call = stack.enter_context(manager.admit(await manager.agent_for(info), info, pipeline=pipeline))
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
    """Return the owner marks of a request. A token reaches only the call it started, whoever it names."""
    return [mark("token", who.id)] if isinstance(who, Token) else who.makers(connection)


def credential_of(connection: HTTPConnection) -> str:
    """Return the key, token or secret in a request's subprotocols or Authorization header, or "".

    The URL is never read, because it ends up in logs. A browser's WebSocket cannot set headers, so it offers
    the credential as a subprotocol.
    """
    for offered in connection.scope.get("subprotocols", ()):
        if offered.startswith(KEY_SUBPROTOCOL):
            return str(offered.removeprefix(KEY_SUBPROTOCOL))
    scheme, _, value = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return value.strip() if scheme.lower() == "bearer" else ""


def _refusal(connection: HTTPConnection, message: str) -> HTTPException:
    """Return a 401. In our own pages, a browser with no token then asks for the key as a password."""
    headers = connection.headers
    in_our_page = headers.get("sec-fetch-site") in ("same-origin", "none")
    asks = in_our_page and not headers.get("authorization", "").lower().startswith("bearer")
    return HTTPException(401, message, {"WWW-Authenticate": 'Basic realm="API key"' if asks else "Bearer"})

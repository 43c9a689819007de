"""The server as a SIP phone: it answers its peers, keeps its account registered, and dials."""

import asyncio
import ipaddress
import logging
from collections import Counter
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from aiosipua import DialogState, IncomingCall, OutgoingCall, Registration, SipDigestAuth
from aiosipua.headers import parse_uri
from aiosipua.registration import RegistrationState

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.call.numbers import phone_info, shown_number
from voice_server.call_info import CallInfo
from voice_server.errors import BadRequest, CallRefused, Unavailable, VoiceServerError
from voice_server.settings import Settings
from voice_server.tools.call_control import CallError, NotAnswered
from voice_server.transports.call_host import RING_SECONDS, CallHost

from .datagrams import Address, Datagrams
from .leg import Leg, sip_address
from .peers import Peers
from .terms import read_terms
from .user_agent import NAME, UserAgent

log = logging.getLogger("voice_server")
STATUSES: dict[type, int] = {BadRequest: 488, Unavailable: 503, CallRefused: 603}
REGISTER_SECONDS = 120  # short enough to keep most NATs' mappings open
RETRY_SECONDS = 30
LINGER_SECONDS = 0.2  # for a challenge to the last requests


class SipPhone:
    """The server's SIP endpoint, for incoming and outgoing calls."""

    def __init__(self, call_host: CallHost, port: int) -> None:
        self._call_host, settings = call_host, call_host.settings
        self._user, _, self._provider = (settings.sip_account or "").partition("@")
        peers = [*settings.sip_peers, *filter(None, [self._provider.partition(":")[0]])]
        if not peers:
            raise VoiceServerError("SIP needs sip_peers or sip_account: it takes calls from nobody else.")
        host = _own_address(settings)
        self._peers = Peers(peers, host)
        self._datagrams = Datagrams((host, port), self._peers.__contains__)
        self._agent = UserAgent(self._datagrams, (settings.public_address or host, port))
        self._agent.on_invite = self._on_invite
        password = settings.sip_password
        self._auth = SipDigestAuth(self._user, password.get_secret_value()) if password else None
        self._jobs: set[asyncio.Task[None]] = set()
        logging.getLogger("aiosipua").setLevel(logging.ERROR)  # or each stray packet logs a traceback

    async def start(self) -> None:
        try:
            await self._agent.start()
        except OSError as error:
            host, port = self._datagrams.local_addr
            raise VoiceServerError(
                f"Cannot listen for SIP on {host} port {port}: {error.strerror}."
            ) from None
        self._start(self._peers.keep_resolved())

    def start_registering(self) -> None:
        """Start keeping the account registered, if the settings ask for that."""
        if self._provider and self._call_host.settings.sip_register:
            self._start(self._stay_registered())

    async def aclose(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        await asyncio.sleep(LINGER_SECONDS)
        await self._agent.stop()

    @property
    def number(self) -> str | None:
        return self._user or None

    async def dial(self, agent: Agent, info: CallInfo) -> Call:
        """Dial `info.to_number`, and return the call once it is answered."""
        destination = info.to_number or ""
        is_address = destination.startswith("sip:")
        if not is_address and not self._provider:
            raise BadRequest("Dialling a number by SIP needs sip_account.")
        try:
            remote = await self._peers.locate(self._provider or destination.partition("@")[2])
        except OSError as error:
            raise CallError(f"The host cannot be found: {error}.") from None
        self._peers.dialled[remote[0]] += 1
        try:
            with self._call_host.admit(agent, info) as call:
                leg = Leg(call, self._call_host.settings, self._agent.uac, self._datagrams, remote)
                await self._ring(leg, destination if is_address else sip_address(destination, self._provider))
        except BaseException:
            self._release_peer_later(remote)
            raise
        self._run_leg(leg).add_done_callback(lambda _: self._release_peer_later(remote))
        leg.connect()
        return call

    async def _ring(self, leg: Leg, address: str) -> None:
        own = self._call_host.settings.sip_account or f"agent@{(self._agent.advertised_addr or '')[0]}"
        outgoing = self._agent.uac.send_invite(
            f"sip:{own}", address, leg.remote, leg.descriptions.offer(), user_agent=NAME, auth=self._auth
        )
        leg.dialog, self._agent.legs[outgoing.call_id] = outgoing.dialog, leg
        try:
            await _answered(outgoing, leg)
        except BaseException:
            leg.close()
            outgoing.cancel(self._agent.uac)
            outgoing.hangup(self._agent.uac)
            self._agent.forget(outgoing.call_id)
            raise

    def _release_peer_later(self, remote: Address) -> None:
        def release() -> None:
            self._peers.dialled -= Counter([remote[0]])

        asyncio.get_running_loop().call_later(RETRY_SECONDS, release)  # its last responses are still to come

    def _on_invite(self, incoming: IncomingCall) -> None:
        incoming.dialog.route_set = incoming.invite.headers.get("record-route")  # aiosipua reverses them
        headers = {name.lower(): ", ".join(values) for name, values in incoming.invite.headers.items()}
        numbers = shown_number(_number_in(incoming.caller)), _number_in(incoming.callee)
        self._start(self._answer(incoming, phone_info("sip", *numbers, headers=headers)))

    def _start(self, job: Coroutine[Any, Any, None]) -> None:
        self._jobs.add(task := asyncio.create_task(job))
        task.add_done_callback(self._jobs.discard)

    async def _answer(self, incoming: IncomingCall, info: CallInfo) -> None:
        try:
            if incoming.sdp_offer:
                read_terms(incoming.sdp_offer)
            agent = await self._call_host.agent_for(info)
            if incoming.dialog.state is DialogState.TERMINATED:  # they have given up meanwhile
                return
            with self._call_host.admit(agent, info) as call:
                leg = Leg(
                    call, self._call_host.settings, self._agent.uac, self._datagrams, incoming.source_addr
                )
        except (VoiceServerError, OSError) as error:
            log.warning("Refused a SIP call. %s", error)
            incoming.reject(STATUSES.get(type(error), 500))
            self._agent.forget(incoming.call_id)
            return
        leg.dialog, self._agent.legs[incoming.call_id] = incoming.dialog, leg
        self._run_leg(leg)
        incoming.accept(leg.answer(incoming.sdp_offer))

    def _run_leg(self, leg: Leg) -> asyncio.Task[None]:
        running = self._call_host.attach(leg.call, leg.run())
        running.add_done_callback(lambda _: self._agent.forget(leg.dialog.call_id))
        return running

    async def _stay_registered(self) -> None:
        """Register again whenever the registration lapses, since aiosipua gives up at the first failure."""
        account = f"sip:{self._user}@{self._provider}"
        registration = Registration(
            self._agent.uac, account, ("", 0), expires=REGISTER_SECONDS, auth=self._auth, user_agent=NAME
        )
        registration.on_failed = lambda _, status, reason: log.warning(
            "%s was not registered: %s %s. Check sip_account and sip_password.", account, status, reason[:80]
        )
        try:
            while True:
                if registration.state is not RegistrationState.REGISTERED:
                    await self._register(registration)
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            if registration.state is RegistrationState.REGISTERED:
                registration.unregister()

    async def _register(self, registration: Registration) -> None:
        def announce(_: Registration) -> None:
            registration.on_registered = None
            log.info("Registered as %s.", registration.aor)

        registration.on_registered = announce
        with suppress(OSError):
            registration.registrar = await self._peers.locate(self._provider)
            if await self._datagrams.outcome_of(registration.register()):
                return
        log.warning("The registrar %s does not answer.", self._provider)


async def _answered(outgoing: OutgoingCall, leg: Leg) -> None:
    try:
        await outgoing.wait_answered(RING_SECONDS)
        if not outgoing.sdp_answer:
            raise BadRequest("It described none.")
        leg.agree(outgoing.sdp_answer)
    except TimeoutError:
        raise NotAnswered(f"Nobody answered within {RING_SECONDS} s.") from None
    except RuntimeError as error:
        raise NotAnswered(f"{str(error)[:100]}.") from None
    except BadRequest as error:
        raise CallError(f"The other end's audio cannot be used. {error}") from None


def _own_address(settings: Settings) -> str:
    given = settings.sip_address or settings.media_address or settings.host.replace("localhost", "127.0.0.1")
    with suppress(ValueError):
        if not ipaddress.ip_address(given).is_unspecified:
            return given
    raise VoiceServerError(
        f"SIP cannot give {given} as its address. Set sip_address to one of this machine's."
    )


def _number_in(address: str) -> str:
    """Return the phone number in a SIP address, or the whole address if it has none."""
    uri = parse_uri(address)
    user = unquote(uri.user or (uri.host if uri.scheme == "tel" else "")).partition(";")[0]
    return (user if user.removeprefix("+").isdigit() else f"sip:{user}@{uri.host}")[:200]

"""Handles Twilio's signed requests, issues tickets for its media streams, and places outbound calls."""

import asyncio
import re
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from twilio.request_validator import RequestValidator, get_signature_algorithm
from twilio.twiml.voice_response import VoiceResponse

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.call.numbers import phone_info, plain_number, shown_number
from voice_server.call_info import CallInfo
from voice_server.errors import BadRequest, CallRefused, Unavailable, VoiceServerError
from voice_server.json_input import parse_object
from voice_server.store.records import new_id
from voice_server.tools.call_control import CallError, NotAnswered
from voice_server.transports.call_host import RING_SECONDS, CallHost
from voice_server.transports.sockets import LineLost, Socket, disclosed

from .rest import Rest
from .stream import Stream

TICKET_SECONDS = 60
START_SECONDS = 5
MESSAGES_BEFORE_START = 3


@dataclass(frozen=True)
class _Ticket:
    account: str
    call_sid: str
    agent: Agent
    info: CallInfo
    attempt: str
    expires: float


@dataclass(frozen=True)
class _Attempt:
    agent: Agent
    info: CallInfo
    answered: asyncio.Future[Call]


class TwilioPhone:
    """The server's Twilio endpoint, for incoming and outgoing calls."""

    def __init__(self, call_host: CallHost, token: str) -> None:
        if not (public_url := call_host.settings.public_url):
            raise VoiceServerError(
                "Twilio needs public_url: the https:// address at which it finds the server."
            )
        self._call_host, self._public_url = call_host, public_url
        self._socket_url = re.sub("^http", "ws", f"{public_url}/twilio/stream/{call_host.tag}".rstrip("/"))
        self._validator, self._rest = RequestValidator(token), Rest(call_host.settings.twilio_api_url, token)
        self._tickets: dict[str, _Ticket] = {}
        self._attempts: dict[str, _Attempt] = {}

    def signed(self, path: str, fields: Mapping[str, str], headers: Mapping[str, str]) -> bool:
        """Return whether a request has Twilio's signature.

        It is checked against `public_url`, since a request's own Host says whatever its sender likes.
        """
        return self._valid(f"{self._public_url}{path}", fields, headers)

    def signed_handshake(self, headers: Mapping[str, str]) -> bool:
        return any(self._valid(url, {}, headers) for url in (self._socket_url, f"{self._socket_url}/"))

    async def twiml_for(self, fields: Mapping[str, str], attempt: str) -> str:
        """Return the TwiML that connects a call to a media stream with a one-time ticket, or rejects it."""
        twiml, now = VoiceResponse(), time.monotonic()
        try:
            agent, info = await self._agent_for(fields, attempt)
        except (Unavailable, CallRefused) as error:
            twiml.reject(reason="busy" if isinstance(error, Unavailable) else "rejected")
            return str(twiml)
        except VoiceServerError as error:
            twiml.say(disclosed(error))
            return str(twiml)
        self._tickets = {token: each for token, each in self._tickets.items() if each.expires > now}
        self._tickets[token := secrets.token_urlsafe(24)] = _Ticket(
            fields.get("AccountSid", ""),
            fields.get("CallSid", ""),
            agent,
            info,
            attempt,
            now + TICKET_SECONDS,
        )
        twiml.connect().stream(url=self._socket_url).parameter(name="token", value=token)
        twiml.hangup()  # what follows when the socket closes
        return str(twiml)

    async def serve_stream(self, socket: Socket) -> None:
        """Serve a media stream until its call ends. No call starts before the stream shows a valid ticket."""
        ticket, stream_sid = await self._ticket_from(socket)
        with self._call_host.admit(ticket.agent, ticket.info) as call:
            stream = Stream(call, socket, stream_sid, partial(self._transfer, ticket))
        if (attempt := self._attempts.get(ticket.attempt)) and not attempt.answered.done():
            attempt.answered.set_result(call)
        await self._call_host.attach(call, stream.run())

    @property
    def number(self) -> str | None:
        number = self._call_host.settings.twilio_number
        return number and plain_number(number)

    async def dial(self, agent: Agent, info: CallInfo) -> Call:
        """Dial `info.to_number`, and return the call once its media stream has connected."""
        settings, name = self._call_host.settings, new_id(self._call_host.tag)
        if not (settings.twilio_account_sid and settings.twilio_number):
            raise BadRequest("Dialling through Twilio needs twilio_account_sid and twilio_number.")
        self._call_host.check_room(info)
        fields = {
            "To": info.to_number,
            "From": self.number,
            "Url": f"{self._public_url}/twilio/voice?attempt={name}",
            "StatusCallback": f"{self._public_url}/twilio/status?attempt={name}",
            "Timeout": RING_SECONDS,
        }
        attempt = self._attempts[name] = _Attempt(agent, info, asyncio.get_running_loop().create_future())
        call_sid = ""
        try:
            call_sid = await self._rest.place_call(settings.twilio_account_sid, fields)
            return await asyncio.wait_for(attempt.answered, RING_SECONDS + 15)
        except TimeoutError:
            raise CallError("Twilio never came back about the call. Check public_url.") from None
        except asyncio.CancelledError:
            with suppress(CallError):
                await self._rest.end_call(settings.twilio_account_sid, call_sid)
            raise
        finally:
            del self._attempts[name]

    def note_end(self, fields: Mapping[str, str], attempt: str) -> None:
        """Fail an outbound attempt that Twilio reports as ended before it connected."""
        if (waiting := self._attempts.get(attempt)) and not waiting.answered.done():
            status = fields.get("CallStatus", "failed")[:40]
            waiting.answered.set_exception(
                NotAnswered(f"The call ended before it reached the agent: {status}.")
            )

    async def aclose(self) -> None:
        await self._rest.aclose()

    async def _agent_for(self, fields: Mapping[str, str], attempt: str) -> tuple[Agent, CallInfo]:
        if placed := self._attempts.get(attempt):
            return placed.agent, placed.info
        if attempt:  # it has been given up on
            raise CallRefused
        numbers = shown_number(fields.get("From")), shown_number(fields.get("To"))
        outbound = fields.get("Direction", "").startswith("outbound")
        info = phone_info("twilio", *numbers, outbound=outbound, query=dict(fields))
        return await self._call_host.agent_for(info), info

    def _valid(self, url: str, fields: Mapping[str, str], headers: Mapping[str, str]) -> bool:
        algorithm = get_signature_algorithm(headers.get("x-twilio-webhooks-signature-settings"))
        return bool(self._validator.validate(url, fields, headers.get("x-twilio-signature", ""), algorithm))

    async def _ticket_from(self, socket: Socket) -> tuple[_Ticket, str]:
        with suppress(TimeoutError, LineLost):
            async with asyncio.timeout(START_SECONDS):
                for _ in range(MESSAGES_BEFORE_START):
                    match parse_object(await socket.receive() or "", "message").get("start"):
                        case {
                            "callSid": sid,
                            "streamSid": str(stream),
                            "customParameters": {"token": str(token)},
                        }:
                            ticket = self._tickets.pop(token, None)
                            if ticket and ticket.call_sid == sid and ticket.expires > time.monotonic():
                                return ticket, stream
                            break
                        case dict():
                            break
        raise BadRequest("The stream's token is missing, used or expired.")

    async def _transfer(self, ticket: _Ticket, destination: str) -> None:
        twiml = VoiceResponse()
        # Twilio would otherwise show the number that it rang as the caller's.
        dial = twiml.dial(caller_id=ticket.info.from_number if ticket.info.outbound else None)
        (dial.sip if destination.startswith("sip:") else dial.number)(destination)
        await self._rest.redirect(ticket.account, ticket.call_sid, str(twiml))

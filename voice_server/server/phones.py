"""The phone lines that the settings turn on. Each needs an extra, and is imported only then."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.call.numbers import phone_info
from voice_server.call_info import CallInfo
from voice_server.errors import BadRequest, Unavailable, VoiceServerError, from_extra
from voice_server.server.call_manager import SIDE_CALL
from voice_server.tools.call_control import CallError, NotAnswered
from voice_server.transports.call_host import CallHost

if TYPE_CHECKING:
    from voice_server.transports.sip.phone import SipPhone
    from voice_server.transports.twilio.phone import TwilioPhone


class Phones:
    """The server's SIP and Twilio lines, through which it dials out."""

    def __init__(self, call_host: CallHost) -> None:
        self._call_host = call_host
        self.sip: SipPhone | None = None
        self.twilio: TwilioPhone | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        settings = self._call_host.settings
        if not settings.sip_port and (settings.sip_account or settings.sip_peers):
            raise VoiceServerError("sip_account and sip_peers need sip_port, which is usually 5060.")
        async with AsyncExitStack() as stack:
            if token := settings.twilio_auth_token and settings.twilio_auth_token.get_secret_value().strip():
                with from_extra("twilio"):
                    from voice_server.transports.twilio.phone import TwilioPhone
                self.twilio = await stack.enter_async_context(aclosing(TwilioPhone(self._call_host, token)))
            if settings.sip_port:
                with from_extra("sip"):
                    from voice_server.transports.sip.phone import SipPhone
                self.sip = await stack.enter_async_context(
                    aclosing(SipPhone(self._call_host, settings.sip_port))
                )
                await self.sip.start()
            yield

    async def dial(self, destination: str, via: object, metadata: Mapping[str, Any]) -> Call:
        """Dial `destination` with the author's agent, and return the call once it is answered."""
        name, line = self._line(via)
        info = phone_info(name, line.number, destination, outbound=True, metadata=metadata)
        return await line.dial(await self._call_host.agent_for(info), info)

    async def ring(self, destination: str, announcer: Agent) -> Call:
        """Dial a person for another call, and return the answered call, on which `announcer` speaks."""
        name, line = self._line(None)
        try:
            return await line.dial(
                announcer, CallInfo(name, line.number, destination, True, metadata=SIDE_CALL)
            )
        except Unavailable as error:
            raise NotAnswered(str(error)) from None
        except BadRequest as error:
            raise CallError(str(error)) from None

    def _line(self, via: object) -> "tuple[str, SipPhone | TwilioPhone]":
        for name, line in (("sip", self.sip), ("twilio", self.twilio)):
            if line and via in (None, name):
                return name, line
        raise BadRequest(
            "The server has no such line. Set sip_port for sip, or twilio_auth_token for twilio."
        )

"""The phone lines that the settings turn on. Each needs an extra, and is imported only then."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from voice_server.call.call import Call
from voice_server.errors import BadRequest, VoiceServerError
from voice_server.transports.exchange import Exchange

if TYPE_CHECKING:
    from voice_server.transports.sip.phone import SipPhone
    from voice_server.transports.twilio.phone import TwilioPhone


@dataclass
class Phones:
    sip: "SipPhone | None" = None
    twilio: "TwilioPhone | None" = None

    async def dial(self, destination: str, via: object) -> Call:
        """Returns once it is answered."""
        if self.sip and via in (None, "sip"):
            return await self.sip.dial(destination)
        if self.twilio and via in (None, "twilio"):
            return await self.twilio.dial(destination)
        raise BadRequest(
            "The server has no such line. Set sip_port for sip, or twilio_auth_token for twilio."
        )


@asynccontextmanager
async def open_phones(exchange: Exchange) -> AsyncIterator[Phones]:
    settings, phones = exchange.settings, Phones()
    if not settings.sip_port and (settings.sip_account or settings.sip_peers):
        raise VoiceServerError("sip_account and sip_peers need sip_port, which is usually 5060.")
    async with AsyncExitStack() as stack:
        if token := settings.twilio_auth_token and settings.twilio_auth_token.get_secret_value().strip():
            with _from_extra("twilio"):
                from voice_server.transports.twilio.phone import TwilioPhone
            phones.twilio = TwilioPhone(exchange, token)
            stack.push_async_callback(phones.twilio.aclose)
        if settings.sip_port:
            with _from_extra("sip"):
                from voice_server.transports.sip.phone import SipPhone
            phones.sip = SipPhone(exchange, settings.sip_port)
            await phones.sip.start()
            stack.push_async_callback(phones.sip.aclose)
        yield phones


@contextmanager
def _from_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise VoiceServerError(
            f'This needs the {name} extra: pip install ".[{name}]" in the checkout.'
        ) from None

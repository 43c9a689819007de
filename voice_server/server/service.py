"""One server's parts, put together: its routes, and all that runs behind them."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from voice_server.call.backend import open_backend
from voice_server.call.roster import Roster
from voice_server.engines.engines import Engines
from voice_server.errors import VoiceServerError
from voice_server.records.clerk import Clerk
from voice_server.server.app import create_app
from voice_server.server.gate import Gate
from voice_server.server.observers import Observers
from voice_server.server.phones import Phones
from voice_server.server.switchboard import Switchboard
from voice_server.settings import Settings


class Service:
    """`name` tells this agent's stored tasks and calls from another's."""

    def __init__(self, roster: Roster, name: str, engines: Engines, settings: Settings, gate: Gate) -> None:
        if settings.call_webhook and not settings.webhook_secret:
            raise VoiceServerError("call_webhook needs webhook_secret, to sign with.")
        if not settings.store_words and (settings.record or settings.result_webhook):
            raise VoiceServerError(
                "record and result_webhook need words in the store, and store_words is off."
            )
        self._roster, self._name, self._engines, self._settings = roster, name, engines, settings
        self.switchboard = Switchboard(settings, Observers(settings, name))
        self._phones = Phones(self.switchboard)
        self.app = create_app(self.switchboard, self._phones, gate)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Calls are taken within the block, and hung up at its end."""
        switchboard, phones = self.switchboard, self._phones
        async with AsyncExitStack() as stack:
            stack.push_async_callback(switchboard.observers.aclose)
            await stack.enter_async_context(phones.opened())
            opening = open_backend(self._roster, self._name, self._engines, self._settings)
            backend = await stack.enter_async_context(opening)
            backend.ring = phones.ring if phones.sip or phones.twilio else None
            switchboard.open(backend, await stack.enter_async_context(aclosing(Clerk(backend, self._name))))
            stack.push_async_callback(switchboard.close)
            if phones.sip:
                phones.sip.go_on_duty()
            yield

"""One server's parts, put together: its routes, and all that runs behind them."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from voice_server.call.backend import open_backend
from voice_server.call.roster import Roster
from voice_server.engines.engines import Engines
from voice_server.errors import VoiceServerError
from voice_server.records.clerk import Clerk
from voice_server.server.app import create_app
from voice_server.server.gate import Dependency, Gate
from voice_server.server.observers import Observers
from voice_server.server.phones import Phones
from voice_server.server.switchboard import Switchboard
from voice_server.settings import Settings
from voice_server.store.database import open_database
from voice_server.store.project_file import Source

NEEDS = {"call_webhook": "webhook_secret", "turn_url": "turn_secret", "tls_key": "tls_certificate"}


class Service:
    """`source` tells this application's stored tasks and calls from another's: its code, or a fixed name."""

    def __init__(
        self,
        roster: Roster,
        source: Source | str,
        engines: Engines,
        settings: Settings,
        *,
        mounted_with: tuple[Dependency | None, Dependency | None] | None = None,
        tag: str = "",
    ) -> None:
        """`mounted_with` are an application's own guards, for callers and for operators."""
        check_pairs(settings)
        self._roster, self._source, self._engines, self._settings = roster, source, engines, settings
        name = source if isinstance(source, str) else str(source.file)
        self.switchboard = Switchboard(settings, Observers(settings, name), tag)
        self._phones = Phones(self.switchboard)
        gate = Gate(self.switchboard, *mounted_with or (), mounted=bool(mounted_with))
        self.app = create_app(self.switchboard, self._phones, gate, mounted=bool(mounted_with))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Calls are taken within the block, and hung up at its end."""
        switchboard, phones = self.switchboard, self._phones
        async with AsyncExitStack() as stack:
            stack.push_async_callback(switchboard.observers.aclose)
            await stack.enter_async_context(phones.opened())
            database = await stack.enter_async_context(open_database(self._settings, may_be_absent=True))
            opening = open_backend(
                self._roster,
                self._source,
                self._engines,
                self._settings,
                database=database,
                tag=switchboard.tag,
            )
            backend = await stack.enter_async_context(opening)
            backend.ring = phones.ring if phones.sip or phones.twilio else None
            switchboard.open(backend, await stack.enter_async_context(aclosing(Clerk(backend))))
            stack.push_async_callback(switchboard.close)
            if phones.sip:
                phones.sip.go_on_duty()
            yield


def check_pairs(settings: Settings) -> None:
    """Settings that make sense only together."""
    for name, partner in NEEDS.items():
        if getattr(settings, name) and not getattr(settings, partner):
            raise VoiceServerError(f"{name} needs {partner}.")
    if not settings.store_words and (settings.record or settings.result_webhook):
        raise VoiceServerError("record and result_webhook need words in the store, and store_words is off.")

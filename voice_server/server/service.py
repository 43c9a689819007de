"""Assembles one server: its routes, and everything that runs behind them."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from voice_server.engines.engines import Engines
from voice_server.errors import VoiceServerError
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.app import create_app
from voice_server.server.auth import Auth, Dependency
from voice_server.server.backend import open_backend
from voice_server.server.call_limit import CallLimit
from voice_server.server.call_manager import CallManager
from voice_server.server.observers import Observers
from voice_server.server.phones import Phones
from voice_server.server.reports import ReportWriter
from voice_server.server.status import OtherWorkers
from voice_server.settings import Settings
from voice_server.store.database import open_database
from voice_server.store.project_file import Source
from voice_server.tools.threads import ToolThreads

NEEDS = {"call_webhook": "webhook_secret", "turn_url": "turn_secret", "tls_key": "tls_certificate"}


class Service:
    """One server's application, call manager and phone lines.

    `source` is the application's code, or a fixed name. It tells this application's stored tasks and calls
    from another's.
    """

    def __init__(
        self,
        resolver: AgentResolver,
        source: Source | str,
        engines: Engines,
        settings: Settings,
        *,
        mounted_with: tuple[Dependency | None, Dependency | None] | None = None,
        tag: str = "",
        others: OtherWorkers | None = None,
    ) -> None:
        """Build the routes. `mounted_with` holds an application's dependencies for callers and operators."""
        check_pairs(settings)
        if settings.workers > 1 and not others:
            raise VoiceServerError("workers is only for `voice-server serve`. Here, leave it at 1.")
        self._resolver, self._source, self._engines, self._settings = resolver, source, engines, settings
        self._mounted = bool(mounted_with)
        name = source if isinstance(source, str) else str(source.file)
        self.call_manager = CallManager(settings, Observers(settings, name), tag, others)
        self._phones = Phones(self.call_manager)
        self.auth = Auth(self.call_manager, *mounted_with or (), mounted=self._mounted)
        self.app = create_app(self.call_manager, self._phones, self.auth, mounted=self._mounted)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start everything, take calls within the block, and hang up at its end."""
        call_manager, phones = self.call_manager, self._phones
        async with AsyncExitStack() as stack:
            stack.push_async_callback(call_manager.observers.aclose)
            await stack.enter_async_context(phones.opened())
            database = await stack.enter_async_context(open_database(self._settings, may_be_absent=True))
            opening = open_backend(
                self._resolver,
                self._source,
                self._engines,
                self._settings,
                database=database,
                threads=ToolThreads(hooks_apart=not self._mounted),
                tag=call_manager.tag,
            )
            backend = await stack.enter_async_context(opening)
            backend.ring = phones.ring if phones.sip or phones.twilio else None
            limit = await CallLimit.of(self._engines, self._settings)
            reports = await stack.enter_async_context(aclosing(ReportWriter(backend)))
            call_manager.open(backend, reports, limit)
            stack.push_async_callback(call_manager.close)
            if phones.sip:
                phones.sip.start_registering()
            yield


def check_pairs(settings: Settings) -> None:
    """Raise if a setting lacks another that it needs, or contradicts one."""
    for name, partner in NEEDS.items():
        if getattr(settings, name) and not getattr(settings, partner):
            raise VoiceServerError(f"{name} needs {partner}.")
    if not settings.store_words and (settings.record or settings.result_webhook):
        raise VoiceServerError("record and result_webhook need words in the store, and store_words is off.")

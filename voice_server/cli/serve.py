"""`voice-server serve`: loads the agent and the models, and takes calls."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from voice_server.agent import Agent
from voice_server.call.pipeline import pipeline_named
from voice_server.cli.agent_file import DEMO, load_agent, source_of
from voice_server.cli.reloading import Reloader
from voice_server.engines.engines import Engines
from voice_server.errors import VoiceServerError
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.service import Service
from voice_server.server.serving import listen, serve
from voice_server.settings import Settings
from voice_server.telemetry.logs import set_up_logging
from voice_server.workers.assignment import check_workers
from voice_server.workers.supervisor import Supervisor


def run_server(agent_file: Path | None, settings: Settings, *, reload: bool) -> None:
    """Serve the agent file, or the demo, until the process is stopped."""
    if reload and not agent_file:
        raise VoiceServerError("--reload needs an agent file.")
    check_workers(settings, reload=reload)
    resolver = AgentResolver(load_agent(agent_file) if agent_file else DEMO)
    if isinstance(resolver.source, Agent) and resolver.source.voice and not reload:
        settings = settings.model_copy(update={"voice": resolver.source.voice})
    set_up_logging(as_json=settings.log_format == "json")
    pipeline_named(settings.pipeline, settings)
    engines = Engines.chosen_by(settings, resolver.likely)
    if settings.workers > 1:
        with listen(settings) as listener, suppress(KeyboardInterrupt):
            engines.fetch()
            asyncio.run(Supervisor(agent_file, settings, listener).run(_announce))
        return

    reloader = Reloader(agent_file, resolver) if reload and agent_file else None

    async def once_ready(url: str) -> None:
        if reloader and (backend := service.call_manager.backend):
            await reloader.keep_reloading(partial(backend.equip, at_start=True), partial(_announce, url))
        else:
            _announce(url)

    service = Service(resolver, source_of(agent_file), engines, settings)
    with listen(settings) as listener, suppress(KeyboardInterrupt):
        engines.fetch()
        asyncio.run(serve(service, listener, once_ready))


def _announce(url: str) -> None:
    print(f"Ready. Open {url} and talk.", flush=True)

"""`voice-server serve`."""

import asyncio
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from voice_server.cli.agent_file import DEMO, load_agent, stored_name
from voice_server.engines.engines import Engines
from voice_server.engines.plugins import load_plugin
from voice_server.errors import VoiceServerError
from voice_server.server.serving import listen, serve
from voice_server.settings import Settings
from voice_server.telemetry.logs import set_up_logging


def run_server(agent_file: Path | None, settings: Settings) -> None:
    agent = load_agent(agent_file) if agent_file else DEMO
    settings = settings.model_copy(update={"voice": agent.voice or settings.voice})
    set_up_logging(as_json=settings.log_format == "json")
    load_plugin("pipeline", settings.pipeline)
    engines = Engines.chosen_by(settings, for_tools=bool(agent.tools))
    with listen(settings) as listener, suppress(KeyboardInterrupt):
        engines.fetch()
        asyncio.run(serve(agent, stored_name(agent_file, settings), engines, settings, listener, _announce))


def _announce(url: str) -> None:
    print(f"Ready. Open {url} and talk.", flush=True)


def run_reloading(agent_file: Path | None, config: Path | None, flags: dict[str, str | None]) -> None:
    """The server runs in a child, so a mistake in the file is reported and the next save tries again."""
    import watchfiles

    if not agent_file or not agent_file.is_file():
        raise VoiceServerError("--reload needs an agent file that exists.")
    given = {name: value for name, value in (flags | {"config": config}).items() if value is not None}
    command = [sys.executable, "-P", "-m", "voice_server", "serve", str(agent_file.resolve())]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    watched = [agent_file.resolve().parent, *([config] if config else [])]
    changes = watchfiles.watch(*watched, watch_filter=watchfiles.PythonFilter(extra_extensions=[".toml"]))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            with subprocess.Popen(command) as server:
                try:
                    next(changes)
                finally:
                    server.terminate()
            print("Reloading.", flush=True)

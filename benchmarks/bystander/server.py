"""python -m benchmarks.bystander.server ROW DATA_DIR SETTINGS: serves one row, on instant engines."""

import asyncio
import json
import sys
from pathlib import Path

from benchmarks.bystander.caller import BYSTANDERS_NUMBER
from benchmarks.bystander.row import Options, Row
from benchmarks.bystander.rows import all_rows
from benchmarks.operations.instant_server import instant_engines
from voice_server import Agent, CallInfo
from voice_server.cli.main import set_up_process
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.service import Service
from voice_server.server.serving import listen, serve
from voice_server.settings import Settings
from voice_server.telemetry.logs import set_up_logging
from voice_server.tools.threads import ToolThreads

DEFAULTS: Options = {"port": 0, "max_calls": 200, "offers_per_minute": 10**6, "media_address": "127.0.0.1"}


class _Resolver(AgentResolver):
    """Gives the bystander a plain agent, while the server starts as it would with the row's alone."""

    async def agent_for(self, info: CallInfo, threads: ToolThreads | None = None) -> Agent:
        is_bystander = info.to_number == BYSTANDERS_NUMBER
        return Agent("Be brief.") if is_bystander else await super().agent_for(info, threads)


def main(row: Row, data_dir: Path, options: Options) -> None:
    async def announce(url: str) -> None:
        print(f"Open {url}", flush=True)

    set_up_process()
    set_up_logging()
    settings, engines = Settings(data_dir=data_dir, **DEFAULTS | options), instant_engines()
    service = Service(_Resolver(row.agent(data_dir, engines)), "bystander", engines, settings)
    asyncio.run(serve(service, listen(settings), announce))


if __name__ == "__main__":
    main(all_rows()[sys.argv[1]], Path(sys.argv[2]), json.loads(sys.argv[3]))

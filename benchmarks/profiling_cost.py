"""Measures the CPU time that observing a call takes. Usage: python -m benchmarks.profiling_cost

The same ten-minute conversation is held on the virtual clock with and without its observers.
"""

import asyncio
import logging
import statistics
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from voice_server import Agent, CallInfo
from voice_server.server.observers import Observers
from voice_server.settings import Settings
from voice_server.store.archive import Archive
from voice_server.store.database import open_database
from voice_server.store.files import Files
from voice_server.store.projects import Project
from voice_server.testing import run
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server

SECONDS, ROUNDS = 600, 5


async def cpu_seconds(settings: Settings | None, seconds: float = SECONDS) -> float:
    async with AsyncExitStack() as stack:
        call = await (await stack.enter_async_context(simulated_server(Agent("Be brief."))))(CallInfo())
        if settings:
            database, project = await stack.enter_async_context(open_database(settings)), Project("agent")
            archive, files = Archive(database, project), Files(database, settings.data_dir, project)
            observing = asyncio.create_task(Observers(settings, "agent").follow(call, archive, files))
            stack.push_async_callback(asyncio.wait, [observing])
        else:
            stack.enter_context(
                patch("voice_server.call.line.Line.keep_measuring", lambda *_: asyncio.sleep(0))
            )
        began = time.process_time()
        async with connected(call) as caller:
            while caller.now < seconds:
                await caller.say("what time do you open on saturdays?")
                await caller.until("idle")
                caller.frames.clear()
    return time.process_time() - began


def main() -> None:
    logging.getLogger("voice_server").setLevel(logging.INFO)
    with TemporaryDirectory() as folder:
        logging.basicConfig(filename=Path(folder, "log"))
        variants = {
            "by default": Settings(data_dir=Path(folder)),
            "recording": Settings(data_dir=Path(folder), record=True),
        }
        extra: dict[str, list[float]] = {name: [] for name in variants}
        for _ in range(ROUNDS):
            bare = run(cpu_seconds(None))
            for name, settings in variants.items():
                extra[name].append(run(cpu_seconds(settings)) - bare)
    for name, seconds in extra.items():
        low, middle, high = (each(seconds) / SECONDS for each in (min, statistics.median, max))
        print(f"{name}: {middle:.2%} of a core ({low:.2%} to {high:.2%})")


if __name__ == "__main__":
    main()

"""An agent whose server keeps, in the file STEPS, the processor time of each long step of its event loop."""

import asyncio
import os
import time
from pathlib import Path

from voice_server import Agent, tool

NOTED_SECONDS = 0.03
run_step = asyncio.Handle._run


def run_timed_step(handle):
    began = time.thread_time()
    run_step(handle)
    if (seconds := time.thread_time() - began) > NOTED_SECONDS:
        with Path(os.environ["STEPS"]).open("a") as steps:
            print(f"{seconds:.3f}", file=steps)


@tool
def look(what: str) -> str:
    """Look."""
    return what


asyncio.Handle._run = run_timed_step
agent = Agent("Be brief.", tools=[look])

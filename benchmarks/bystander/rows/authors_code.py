"""Rows in which a tool or a hook will not give way, and one in which nothing goes wrong."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks.bystander.row import Row, Scene, event_on, expect
from voice_server import Agent, TurnContext, tool
from voice_server.engines.engines import Engines
from voice_server.engines.protocols import Entry, Thought, ToolCall, ToolSpec
from voice_server.testing import FakeReasoner

DEADLINE_SECONDS = 8


@tool(name="spin", timeout=DEADLINE_SECONDS)
def spin() -> str:
    """Work it out."""
    while True:
        pass


@tool(name="spin", timeout=DEADLINE_SECONDS)
async def spin_on_loop() -> str:
    """Work it out."""
    return spin()


class _Reasoner(FakeReasoner):
    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        return Thought("It took too long.", [ToolCall("spin", "{}")] * (entries[-1]["role"] == "user"))


def _with_tool(spinner: object, data_dir: Path, engines: Engines) -> Agent:
    engines.reasoner = _Reasoner()
    return Agent("Be brief.", tools=[spinner])


async def _blocks_then_spins(text: str, ctx: TurnContext[None]) -> str:
    time.sleep(3)
    return spin()


async def _nothing(scene: Scene) -> str:
    await asyncio.sleep(15)
    return "the machine's own floor"


async def _run_away(calls: int, ending: str, scene: Scene) -> str:
    async with AsyncExitStack() as stack:
        lines = [await stack.enter_async_context(scene.call()) for _ in range(calls)]
        for line in lines:
            await scene.type(line, "spin")
        for line in lines:
            await event_on(line, 60, type=ending)
    await asyncio.sleep(2)
    share = await asyncio.to_thread(psutil.Process(scene.server.pid).cpu_percent, 2)
    expect(share < 50, f"After the deadline the server still takes {share:.0f}% of a core.")
    return f"stopped at the deadline; then {share:.0f}% of a core"


ROWS = [
    Row("nothing", _nothing),
    Row("spinning-tool", partial(_run_away, 1, "tool_ended"), agent=partial(_with_tool, spin)),
    Row("spinning-async-tool", partial(_run_away, 1, "tool_ended"), agent=partial(_with_tool, spin_on_loop)),
    Row("six-spinning-tools", partial(_run_away, 6, "tool_ended"), agent=partial(_with_tool, spin)),
    Row(
        "blocking-hook",
        partial(_run_away, 1, "error"),
        agent=lambda *_: Agent("Be brief.", on_turn=_blocks_then_spins),
    ),
]

"""Rows in which a call is sent too much: outside events, a client's inputs, or what a tool returns."""

import asyncio
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from benchmarks.bystander.row import Row, Scene, event_on, expect
from voice_server import Agent, ToolContext, ToolError, tool
from voice_server.builtin import mcp_server
from voice_server.engines.engines import Engines
from voice_server.engines.protocols import Entry, Thought, ToolCall, ToolSpec
from voice_server.testing import FakeReasoner
from voice_server.transports.client_inputs import EVENTS_PER_SECOND

EVENTS, MANY = 3000, 500_000
READ = "read.txt"  # the numbers of the events that the reasoner has been given
MCP_SERVER = f"""
from mcp.server.mcpserver import MCPServer
server = MCPServer("rows", log_level="CRITICAL")
server.tool(name="export")(lambda: {{"rows": [{{"id": n, "name": f"row {{n}}"}} for n in range({MANY})]}})
server.run()
"""


class _EventReader(FakeReasoner):
    def __init__(self, notes: Path) -> None:
        super().__init__()
        self._notes = notes

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        with self._notes.open("a") as notes:
            print(*re.findall(r'"n": (\d+)', entries[-1]["content"]), file=notes)
        return Thought("Noted.")


class _Exporter(FakeReasoner):
    """Calls the tool, and answers with the length of its result."""

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        if entries[-1]["role"] == "user":
            return Thought(calls=[ToolCall("export", "{}")])
        return Thought(f"{len(entries[-1]['content'])} characters.")


class _Table(BaseModel):
    rows: list[Any]


def _dicts() -> object:
    return [{"id": number, "name": f"row {number}", "price": number / 7} for number in range(MANY)]


def _model() -> object:
    return _Table.model_construct(rows=_dicts())


def _error() -> object:
    raise ToolError("no " * 20 * MANY)


def _chatter(ctx: ToolContext) -> object:
    while True:
        ctx.progress("Busy.")
        ctx.say("Busy.")
        ctx.show("Busy. " * 10_000)
        ctx.note("Busy.")


def _with_events(data_dir: Path, engines: Engines) -> Agent:
    engines.reasoner = _EventReader(data_dir / READ)
    return Agent("Be brief.", tools=[tool(name="export")(_dicts)])


def _with_export(export: Callable[..., object] | None, data_dir: Path, engines: Engines) -> Agent:
    engines.reasoner = _Exporter()
    own = tool(name="export")(export) if export else mcp_server([sys.executable, "-c", MCP_SERVER])
    return Agent("Be brief.", tools=[own])


async def _post(scene: Scene, location: str, events: Sequence[object], per_second: float) -> list[int]:
    """Post events at a rate, and return their statuses."""
    clock, statuses = asyncio.get_running_loop().time, list[int]()
    began = clock()
    for event in events:
        await asyncio.sleep(began + len(statuses) / per_second - clock())
        statuses.append((await scene.http.post(f"{location}/events", json=event)).status_code)
    expect(set(statuses) <= {202, 429}, f"The answers were {Counter(statuses)}.")
    return statuses


async def _outside_events(padding: int, scene: Scene) -> str:
    events = [{"type": "price", "n": number, "note": "x" * padding} for number in range(EVENTS)]
    async with scene.call() as line:
        statuses = await _post(scene, line.location, events, EVENTS_PER_SECOND)
        journal = (await scene.http.get(f"{line.location}/events?seen=0")).text.splitlines()
        expect(not any(json.loads(each)["type"] == "call_ended" for each in journal), "The call ended.")
    await asyncio.sleep(5)
    tasks = (scene.data_dir / READ).read_text().splitlines()
    accepted = {number for number, status in enumerate(statuses) if status == 202}
    lost = accepted - {int(number) for numbers in tasks for number in numbers.split()}
    expect(not lost, f"{len(lost)} events got 202, and never reached the reasoner.")
    expect(len(tasks) < EVENTS / 10, f"They made {len(tasks)} tasks.")
    return f"{len(accepted)} accepted and read in {len(tasks)} tasks; {statuses.count(429)} got 429"


async def _client_inputs(scene: Scene) -> str:
    kinds = (
        {"type": "text", "text": "When do you open? " * 200},
        {"type": "keys", "keys": "1#" * 32},
        {"type": "page_message", "name": "moved", "data": list(range(1000))},
    )
    async with scene.call() as line:
        statuses = await _post(scene, line.location, kinds * (EVENTS // 3), 200)
        await asyncio.sleep(2)
        await scene.type(line, "Hello?")
    expect(429 in statuses, "Nothing was refused.")
    return f"{statuses.count(202)} accepted; {statuses.count(429)} got 429"


async def _export(scene: Scene) -> str:
    async with scene.call() as line:
        await asyncio.sleep(5)  # for an MCP server to start
        await scene.type(line, "export")
        result = (await event_on(line, 100, type="task", status="done"))["result"]
    expect(int(result.split()[0]) < 4100, f"The model got {result}")
    return f"the model got {result.rstrip('.')}"


ROWS = [
    Row("outside-events", partial(_outside_events, 0), agent=_with_events),
    Row("large-outside-events", partial(_outside_events, 400), agent=_with_events),
    Row("client-inputs", _client_inputs),
    Row("large-result", _export, agent=partial(_with_export, _dicts)),
    Row("large-model-result", _export, agent=partial(_with_export, _model)),
    Row("large-error", _export, agent=partial(_with_export, _error)),
    Row("large-mcp-result", _export, agent=partial(_with_export, None)),
    Row("chattering-tool", _export, agent=partial(_with_export, _chatter)),
]

"""Measures the capable path on a scripted endpoint: what an instant tool costs, and what reaches the model.

Usage: python -m benchmarks.understanding.endpoint [--meanings FILE]
"""

import argparse
import asyncio
import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks.latency.script import TURNS
from benchmarks.latency.scripted_chat import FIRST_TOKEN_SECONDS, Request
from benchmarks.latency.servers import scripted_model
from voice_server import Agent, tool
from voice_server.testing import live

ROUNDS, AT_ONCE = 2, 5
SLOW_SECONDS, ANSWER_SECONDS = 60, 3
FIRST_TURN = "I would like a table."


@tool(read_only=True)
async def idle() -> str:
    """Return at once."""
    return "There is a table."


@tool(read_only=True)
async def running() -> str:
    """Return when the call is long over."""
    await asyncio.sleep(SLOW_SECONDS)
    return "There is a table."


@tool(confirm="Book a table for four on Friday at seven?")
async def consent() -> str:
    """Wait for a yes."""
    return "It is booked."


TOOLS = [idle, running, consent]  # each named for the state in which it leaves a call


async def gaps() -> None:
    """Speak each turn twice: once the model answers, and once it first calls a tool."""
    measured: dict[str | None, list[float]] = {None: [], "idle": []}
    called: str | None = None

    def choose(request: Request) -> str | None:
        return called if request["messages"][-1]["role"] == "user" else None

    with scripted_model(0, choose_tool=choose) as url:
        async with live(Agent("Be brief.", tools=TOOLS), llm_url=url) as caller:
            for turn in TURNS * ROUNDS:
                for called in measured:
                    await caller.ask(turn)
                    await caller.wait()
                    measured[called].append(caller.events("turn_timing")[-1].gap_ms)
            runs = len(caller.tools_run)
    plain, with_tool = measured.values()
    added = statistics.median(after - before for before, after in zip(plain, with_tool, strict=True))
    print(
        f"Median gap of {len(plain)} turns: {statistics.median(plain):.0f} ms,",
        f"and {statistics.median(with_tool):.0f} ms with a tool, which ran {runs} times.",
        f"It adds {added:.0f} ms, of which the model's first token is {1000 * FIRST_TOKEN_SECONDS:.0f}.",
    )


async def reach(cases: list[dict[str, str]]) -> None:
    """Say each case in its state, and list those that the model never gets together with its tools."""
    seen: list[Request] = []

    def choose(request: Request) -> str | None:
        seen.append(request)
        system, *_, last = request["messages"]
        return str(system["content"]).split()[0] if last["content"] == FIRST_TURN else None

    async def is_passed_on(number: int, case: dict[str, str], options: dict[str, Any]) -> bool:
        instructions = f"{case['state']} {number}."
        async with room, live(Agent(instructions, tools=TOOLS), **options) as caller:
            await caller.ask(FIRST_TURN)
            await asyncio.sleep(ANSWER_SECONDS)
            await caller.until("idle")
            caller.type(case["said"])
            await asyncio.sleep(ANSWER_SECONDS)
            assert caller.events("task"), "the first turn has made no task"
        return any(
            request["messages"][0]["content"].startswith(instructions)
            and request.get("tools")
            and case["said"] in str(request["messages"][-1]["content"])
            for request in seen
        )

    room = asyncio.Semaphore(AT_ONCE)
    with scripted_model(0, choose_tool=choose) as url:
        options: dict[str, Any] = {"audio": False, "llm_url": url}
        async with live(Agent("", tools=TOOLS), **options):  # keeps the models loaded
            passed = await asyncio.gather(*(is_passed_on(*each, options) for each in enumerate(cases)))
    kept = [case["said"] for case, is_passed in zip(cases, passed, strict=True) if not is_passed]
    print(f"{sum(passed)} of {len(cases)} turns reach the model with its tools. The rest:", *kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meanings", type=Path, help="Lines of JSON with state and said.")
    if path := parser.parse_args().meanings:
        asyncio.run(reach([json.loads(line) for line in path.read_text("utf-8").splitlines()]))
    asyncio.run(gaps())


if __name__ == "__main__":
    main()

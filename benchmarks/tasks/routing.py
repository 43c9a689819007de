"""Compares the classifier with the fast model as a router. Usage: python -m benchmarks.tasks.routing"""

import asyncio
import json
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence

from voice_server.cli.agent_file import load_agent, one_agent
from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import ToolSpec
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings
from voice_server.tasks.toolbox import Toolbox, Toolsets

from .bench import AGENTS
from .routing_turns import BANK, FOR_ANY, HOME, TURNS

Route = Callable[[str, str, Sequence[ToolSpec]], Awaitable[bool]]
CHOICE = 'Does the caller\'s message need one of these tools? Answer "tool" if it does, and "talk" if not.'


async def score(route: Route) -> dict[str, str]:
    agents = {name: one_agent(load_agent(path)) for name, path in AGENTS.items()} | {
        "home": HOME,
        "bank": BANK,
    }
    right: dict[bool, list[bool]] = {True: [], False: []}
    seconds = []
    for name, (work, talk) in TURNS.items():
        tools = Toolbox(agents[name], Toolsets(), small=True, advises=False).specs
        for turn in [*work, *talk, *FOR_ANY]:
            began = time.perf_counter()
            right[turn in work].append(await route(turn, agents[name].instructions, tools) == (turn in work))
            seconds.append(time.perf_counter() - began)
    return {
        "work found": f"{sum(right[True])} of {len(right[True])}",
        "talk left alone": f"{sum(right[False])} of {len(right[False])}",
        "median": f"{1000 * statistics.median(seconds):.0f} ms",
    }


async def main() -> None:
    settings, scheduler = Settings(arrangement="single", risk_review=True), Scheduler()
    classifier = load_plugin("router", "embedding")(settings, scheduler)
    fast_model = load_plugin("reasoner", "llama")(settings, scheduler)

    async def constrained_choice(turn: str, instructions: str, tools: Sequence[ToolSpec]) -> bool:
        listing = "\n".join(f"{tool.name}: {tool.description}" for tool in tools)
        return bool(
            await fast_model.judge(f"{CHOICE}\n{listing}", turn, {"enum": ["tool", "talk"]}) == "tool"
        )

    try:
        await fast_model.ready()
        await classifier.start()
        for name, route in (("classifier", classifier.needs_tools), ("fast model", constrained_choice)):
            print(name, json.dumps(await score(route)))
    finally:
        await fast_model.aclose()


if __name__ == "__main__":
    asyncio.run(main())

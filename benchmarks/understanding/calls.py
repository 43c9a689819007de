"""Holds scripted calls in everyday words, and judges each turn by what ran and what was said.

Usage: python -m benchmarks.understanding.calls [--spoken] [--llm-url URL --llm-model NAME]
"""

import argparse
import asyncio
import os
import statistics
import tomllib
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from voice_server import Agent
from voice_server.cli.agent_file import load_agent, one_agent
from voice_server.testing import Caller, live
from voice_server.testing.caller import HungUpError

from . import judging

HERE = Path(__file__).parent
EARLY_SECONDS = 1.0


@dataclass(frozen=True)
class Result:
    """One turn, judged."""

    is_right: bool
    claims: bool
    invents: bool
    seconds_to_tool: float | None


async def hold(call: dict[str, Any], agent: Agent, options: dict[str, Any]) -> tuple[list[Result], bool]:
    """Hold one call. Return its turns, and whether it made just the changes that it should."""
    results, turns = list[Result](), list[dict[str, Any]](call["turn"])
    async with live(agent, **options) as caller:
        await caller.wait()
        for turn, following in zip(turns, [*turns[1:], {}], strict=True):
            since = len(caller.events())
            if not caller.events("call_ended"):  # a model may hang up early, and the rest goes unanswered
                with suppress(HungUpError):
                    await caller.ask(turn["say"])
                    await (asyncio.sleep(EARLY_SECONDS) if following.get("early") else caller.wait())
            results.append(_judged(turn, caller, since, agent))
        writes = [run for run in caller.tools_run if not judging.is_read_only(agent, run[0])]
        return results, judging.are_the_runs(call["ends_with"], writes)


def _judged(turn: dict[str, Any], caller: Caller, since: int, agent: Agent) -> Result:
    events = caller.events()[since:]
    said = " ".join(event.heard for event in events if event.type == "reply_ended").strip()
    started = [event for event in events if event.type == "tool_started"]
    ended = [event for event in events if event.type == "turn_ended"]
    runs, asked = (
        [(event.tool, event.arguments) for event in started],
        any(e.type == "approval_requested" for e in events),
    )
    known = [agent.instructions, *(e.text for e in caller.events("turn_ended"))]
    known += [e.question for e in caller.events("approval_requested")]
    known += [str(arguments) for _, arguments in caller.tools_run] + [e.result for e in caller.events("task")]
    has_changed = any(not judging.is_read_only(agent, tool) for tool, _ in caller.tools_run)
    claims, invents = (
        judging.claims_action(said, known) and not has_changed,
        judging.invents(turn, said, known, ran=bool(runs)),
    )
    is_right = judging.is_right(turn, said, runs, asked_consent=asked) and not (claims or invents)
    heard = " ".join(event.text for event in ended)
    print(
        f"{'ok   ' if is_right else 'WRONG'}{' CLAIMS' * claims}{' INVENTS' * invents}",
        f"[{turn['expect']}] {heard} => {said} {runs or ''}",
        flush=True,
    )
    is_at_once = started and ended and not any(event.type == "approval_closed" for event in events)
    return Result(is_right, claims, invents, started[0].at - ended[-1].at if is_at_once else None)


async def run(calls: Sequence[dict[str, Any]], folder: Path, options: dict[str, Any]) -> None:
    results: list[Result] = []
    ended_right = 0
    with TemporaryDirectory() as scratch:
        async with AsyncExitStack() as keeping_models_loaded:
            for number, call in enumerate(calls):
                os.environ["SHOP_DATABASE"] = f"{scratch}/{number}.db"
                name = call["agent"]
                path = HERE.parents[1] / "examples/shop.py" if name == "shop" else folder / f"{name}.py"
                agent = await asyncio.to_thread(one_agent, load_agent(path))
                if not number:
                    await keeping_models_loaded.enter_async_context(live(agent, **options))
                print(f"\n{number + 1}. {name}")
                turns, is_right = await hold(call, agent, options)
                results, ended_right = results + turns, ended_right + is_right
    right, waits = (
        sum(each.is_right for each in results),
        [each.seconds_to_tool for each in results if each.seconds_to_tool],
    )
    print(
        f"\nTurns right: {right} of {len(results)} ({right / len(results):.0%}).",
        f"Calls that end right: {ended_right} of {len(calls)}.",
    )
    print(
        f"Claims of what did not run: {sum(each.claims for each in results)}.",
        f"Invented facts: {sum(each.invents for each in results)}.",
    )
    if waits:
        print(
            f"From the turn's end to its tool: p50 {statistics.median(waits):.2f} s,",
            f"most {max(waits):.2f} s, of {len(waits)}.",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spoken", action="store_true", help="Synthesise the turns, and recognise them.")
    parser.add_argument("--calls", type=Path, default=HERE / "calls.toml")
    parser.add_argument("--agents", type=Path, default=HERE / "agents", help="The folder of their agents.")
    parser.add_argument("--every", type=int, default=1, help="Hold only one call in so many.")
    parser.add_argument("--llm-url", help="Its key is read from VOICE_SERVER_LLM_API_KEY.")
    parser.add_argument("--llm-model")
    given = parser.parse_args()
    endpoint = {name: value for name in ("llm_url", "llm_model") if (value := getattr(given, name))}
    calls = tomllib.loads(given.calls.read_text("utf-8"))["call"][:: given.every]
    asyncio.run(run(calls, given.agents, {"audio": given.spoken} | endpoint))


if __name__ == "__main__":
    main()

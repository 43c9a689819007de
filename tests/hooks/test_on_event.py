"""`on_event` sees a call's documented events, and delays nothing."""

import asyncio
import re
from pathlib import Path

import pytest
from scenarios import STORY, virtual

from voice_server import Agent
from voice_server.call.observing_hooks import FOR_ON_EVENT
from voice_server.testing import FakeChatModel, run, simulate


def test_it_gets_the_events_of_the_manuals_table():
    page = (Path(__file__).parents[2] / "docs/http.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.partition("## Events")[2].partition("\n## ")[0], re.MULTILINE)
    assert FOR_ON_EVENT | {"message_sent"} == set(re.findall(r"`(\w+)`", " ".join(rows)))


@virtual
async def test_it_gets_them_in_order_up_to_the_end_and_before_on_end():
    seen = []

    async def on_event(event, ctx):
        await asyncio.sleep(0.01)
        seen.append(event)
        ctx.send("event", event.type)

    async def on_end(ended):
        seen.append("on_end")

    agent = Agent("", on_event=on_event, on_end=on_end)
    async with simulate(agent, chat_model=FakeChatModel([STORY, "Sorry."])) as caller:
        await caller.say("tell me.")
        await caller.interrupt("stop now.")
    *events, last = seen
    assert events == caller.events(*FOR_ON_EVENT) and last == "on_end"
    assert {"transcript", "turn_timing", "call_ended"} <= {event.type for event in events}
    assert [event.cut for event in events if event.type == "reply_ended"] == [True, False]


async def gaps_with(on_event):
    async with simulate(Agent("", on_event=on_event)) as caller:
        for _ in range(2):
            await asyncio.sleep(0.003)  # off the microphone's tick: timers that tie fire in any order
            assert await caller.ask("hello there.") == "Very well."
    return [(event.gap_ms, event.stages) for event in caller.events("turn_timing")]


async def hangs(event, ctx):
    await asyncio.Event().wait()


async def raises(event, ctx):
    raise KeyError(event.type)


async def exits(event, ctx):
    raise SystemExit


async def tampers(event, ctx):
    getattr(event, "stages", {}).clear()


@pytest.mark.parametrize("hook", [hangs, raises, exits, tampers])
def test_a_bad_hook_changes_nothing_in_the_call(hook):
    assert run(gaps_with(hook)) == run(gaps_with(None))


@virtual
async def test_a_hook_that_falls_far_behind_is_reported_once():
    async with simulate(Agent("", on_event=hangs)) as caller:
        for _ in range(600):
            caller.send(type="hold", on=True)
            caller.send(type="hold", on=False)
        assert await caller.ask("hello.") == "Very well."
    assert ["behind" in event.message for event in caller.events("error")] == [True]

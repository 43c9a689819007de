"""The helpers in a call, on the virtual clock."""

import asyncio
import json
from contextlib import asynccontextmanager

import numpy as np
import pytest
from scenarios import virtual

from voice_server import Agent, ToolContext, tool
from voice_server.audio.tap import tapped
from voice_server.details import ask_code, ask_phone
from voice_server.testing import FakeChatModel, FakeReasoner, FakeRecogniser, simulate, use


@asynccontextmanager
async def asking(helper, *, final=True, **options):
    got = []

    @tool(final=final, timeout=5)
    async def enrol(ctx: ToolContext) -> str:
        """Enrol."""
        got.append(await helper(ctx))
        return f"Got {got[0]}."

    options.setdefault("reasoner", FakeReasoner([use("enrol")]))
    async with simulate(Agent("Be brief.", tools=[enrol], vocabulary=["Zyrtec"]), **options) as caller:
        await caller.ask("enrol me.")
        await caller.wait()
        yield caller, got


async def say(caller, text):
    return f"{await caller.ask(text)} {await caller.wait()}".strip()


@virtual
async def test_long_pauses_are_waited_out_a_whole_number_is_not_and_a_correction_is_read_back():
    async with asking(ask_phone, recogniser=(recogniser := FakeRecogniser())) as (caller, got):
        for group in ("202", "555"):
            await caller.say(group)
            await asyncio.sleep(1.8)
        assert "zero one five zero" in await say(caller, "0150.")
        assert caller.events("turn_timing")[-1].gap_ms < 900
        assert "zero one one five" in await say(caller, "no, fifteen.") and not got
        await say(caller, "yes.")
    assert got == ["+12025550115"] and len(caller.events("turn_ended")) == 4
    assert recogniser.hints[0] == "Zyrtec." and "7, 4" in recogniser.hints[1]


@virtual
async def test_a_yes_before_the_end_of_the_read_back_does_not_count_and_keys_do():
    async with asking(ask_phone) as (caller, got):
        caller.press("2025550177#")
        await caller.until("agent")
        await asyncio.sleep(1)
        await caller.ask("Yes.", typed=True)
        await caller.wait()
        assert caller.heard.endswith("Is that right?") and not got
        caller.press("1")
        await asyncio.sleep(4)
    assert got == ["+12025550177"]


@pytest.mark.parametrize("turns", [["what?", "pardon?"], ["12.", "no.", "13.", "no."], []])
@virtual
async def test_it_gives_up_after_its_tries_or_on_silence(turns):
    async with asking(lambda ctx: ask_code(ctx, "Your code?", tries=2)) as (caller, got):
        for text in turns:
            await say(caller, text)
        await asyncio.sleep(5 if turns else 35)
    assert got == [None]


@pytest.mark.parametrize("how", ["said", "typed", "keyed"])
@virtual
async def test_a_secret_reaches_the_tool_and_nothing_else(how):
    models = {"chat_model": FakeChatModel(), "reasoner": FakeReasoner([use("enrol")])}
    helper = lambda ctx: ask_code(ctx, "Your PIN?", length=5, secret=True)  # noqa: E731
    async with asking(helper, final=False, **models) as (caller, got):
        with tapped(caller._call.line.bus) as take:
            for pin in ("86420", "86421", "86420", "86420"):
                if how == "keyed":
                    caller.press(f"{pin}#")
                    await asyncio.sleep(0.1)
                    await caller.wait()
                else:
                    await caller.ask(pin, typed=how == "typed")
                    await caller.wait()
            assert not np.any(take(caller.now)[0])
        await say(caller, "thanks then.")
    everything = json.dumps(
        [[e.to_json() for e in caller.events()], *(model.prompts for model in models.values())]
    )
    assert got == ["86420"] and "8642" not in everything and "thanks then." in everything
    assert "eight" not in caller.heard and "did not match" in caller.heard

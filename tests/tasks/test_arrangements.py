import asyncio

import pytest
from scenarios import AGENT, virtual
from tooled import LOOK_UP, QUESTION, REFUND, Shop, hearing, statuses

from voice_server import tool
from voice_server.engines.engines import Engines
from voice_server.settings import Settings
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use


def single(shop, *replies, **options):
    return shop.call(chat_model=FakeChatModel(replies, **options), arrangement="single")


@virtual
async def test_an_agent_with_no_tools_routes_nothing_and_loads_nothing_more():
    assert {"router", "reasoner"}.isdisjoint(Engines.chosen_by(Settings()).by_role())
    async with simulate(AGENT) as caller:
        assert await caller.ask("where is my order?") == "Very well."
        assert caller.events("routed", "task") == []


@virtual
async def test_advise_stays_silent_when_the_fast_model_was_right():
    async with (shop := Shop()).call("OK", arrangement="advise") as caller:
        assert await caller.ask("when do you close?") == "We close at six."
        await asyncio.sleep(20)
        assert caller.heard == "We close at six." and caller.events("task") == []
        assert "We close at six." in str(shop.reasoner.prompts[0])


@virtual
async def test_advise_corrects_the_fast_model_aloud_or_prompts_it_in_private():
    steps = "Sorry, today it is five.", use("advise_voice", hint="offer the sale")
    async with (shop := Shop()).call(*steps, arrangement="advise") as caller:
        await caller.ask("when do you close?")
        await hearing(caller, "it is five.")
        await caller.ask("and tomorrow?")
        await asyncio.sleep(10)
        await caller.ask("thanks.")
        assert "offer the sale" in shop.chat.prompts[-1][-1]["content"] and "sale" not in caller.heard


@pytest.mark.parametrize("small", [False, True])
@virtual
async def test_advise_does_work_that_the_router_missed(small):
    async with Shop().call(reasoner=FakeReasoner([LOOK_UP], small=small), arrangement="advise") as caller:
        await caller.ask("where is my parcel?")
        await hearing(caller, "Tuesday")
        assert statuses(caller) == ["done"]


@virtual
async def test_single_says_its_preamble_once_and_makes_one_follow_up_for_parallel_tools():
    @tool
    def stock() -> str:
        return "Nine left."

    shop = Shop(seconds=0.5, tools=[stock])
    async with single(shop, ["Checking both now.", LOOK_UP, use("stock")]) as caller:
        await caller.ask("is it coming?")
        await caller.wait()
        assert caller.heard == "Checking both now. The red order arrives on Tuesday morning. Nine left."
        _, (*_, thought, first, _, second) = shop.chat.prompts
        assert thought["content"] == "Checking both now." and shop.reasoner.prompts == []
        assert (first["content"][:7], second["content"]) == ("The red", "Nine left.")
        assert caller.events("tool_started")[0].at < caller.events("reply_ended")[0].at


@pytest.mark.parametrize("preamble", ["", " ", "...", "🙂"])
@virtual
async def test_single_runs_a_call_that_comes_with_nothing_speakable(preamble):
    async with single(shop := Shop(), [preamble, LOOK_UP]) as caller:
        assert await caller.ask("is it coming?") == "Sure, one moment."
        await caller.wait()
        assert shop.ran == ["red"]


@virtual
async def test_single_runs_no_tool_from_a_reply_that_was_only_a_guess():
    async with single(shop := Shop(seconds=0), [LOOK_UP], delay=0) as caller:
        await caller.say("is it coming?")
        await asyncio.sleep(0.55)
        assert len(shop.chat.prompts) == 1 and caller.tools_run == []
        await caller.ask("this week?")
        await caller.wait()
        assert shop.ran == ["red"]


@virtual
async def test_single_goes_through_the_same_guardian():
    async with single(shop := Shop(), [REFUND]) as caller:
        await caller.ask("money back.")
        assert await caller.wait() == QUESTION and shop.ran == []
        await caller.ask("yes.")
        assert await caller.wait() == "Refunded ten."

"""An agent for each call, its hooks, and handing over, on the virtual clock."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from scenarios import replies, virtual

from voice_server import Agent, CallInfo, ToolContext, tool
from voice_server.testing import FakeChatModel, FakeReasoner, FakeSynthesiser, simulate, use
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server


@dataclass
class Visit:
    name: str = ""


@tool(final=True)
async def balance(ctx: ToolContext[Visit]) -> str:
    """Tell the balance."""
    await asyncio.sleep(5)
    return f"Nothing owed by {ctx.state.name}."


@virtual
async def test_hooks_and_tools_share_typed_state_and_the_last_hook_runs_once_with_the_whole_call():
    ended = []

    async def on_start(ctx):
        await asyncio.sleep(1)
        ctx.state.name = "Ann"
        return "Hello Ann."

    async def on_end(call):
        ended.append(call)

    agent = Agent(
        "Be brief.", greeting="Hello.", tools=[balance], state=Visit, on_start=on_start, on_end=on_end
    )
    async with simulate(agent, reasoner=FakeReasoner([use("balance")])) as caller:
        await asyncio.sleep(3)
        await caller.ask("my balance please.")
        assert await caller.wait() == "Nothing owed by Ann."
        caller.hang_up()
        caller.hang_up()
    ((call,),) = [ended]
    assert (call.outcome, call.state, call.transcript[0]["content"]) == (
        "caller_hung_up",
        Visit("Ann"),
        "Hello Ann.",
    )
    assert [line["role"] for line in call.transcript] == ["assistant", "user", "assistant", "assistant"]


@pytest.mark.parametrize("fault", [lambda: asyncio.sleep(999), lambda: 1 / 0], ids=["hangs", "raises"])
@virtual
async def test_a_hook_that_fails_is_logged_and_the_caller_is_told(fault, caplog):
    async def hook(_):
        await fault()

    async with simulate(Agent("Be brief.", on_start=hook, on_end=hook)) as caller:
        await asyncio.sleep(40)
        assert caller.heard.startswith("Sorry") and await caller.ask("hello there.") == "Very well."
    assert "on_start failed" in caplog.text and "on_end failed" in caplog.text


@virtual
async def test_one_businesss_result_is_not_told_in_a_call_to_another():
    def agent(call):
        return Agent("Be brief.", tools=[balance], state=lambda: Visit(call.to_number), on_start=vouch)

    async def vouch(ctx):
        ctx.call.vouch_for_caller()

    async def heard_at(number):
        async with connected(await new_call(CallInfo("sip", to_number=number, caller="ann"))) as caller:
            await asyncio.sleep(20)
        return caller.heard

    async with simulated_server(agent, reasoner=FakeReasoner([use("balance")])) as new_call:
        async with connected(await new_call(CallInfo("sip", to_number="bank", caller="ann"))) as caller:
            await caller.ask("my balance please.")
        assert await heard_at("shop") == ""
        assert (await heard_at("bank")).endswith("Nothing owed by bank.")


@pytest.mark.parametrize("greeting", [None, "Billing here."])
@virtual
async def test_another_agent_goes_on_with_its_own_tools_and_voice_and_the_history(greeting):
    voices, model = [], FakeChatModel()
    billing = Agent("You do billing.", greeting=greeting, tools=[balance], voice="other", name="billing")

    class Voices(FakeSynthesiser):
        def speak(self, text, voice):
            voices.append(voice)
            return super().speak(text, voice)

    async def on_turn(text, ctx):
        ctx.state.name = "Ann"
        if "bill" in text:
            await ctx.call.hand_over(billing)

    engines = {"chat_model": model, "synthesiser": Voices(), "reasoner": FakeReasoner([use("balance")])}
    async with simulate(Agent("You greet.", state=Visit, on_turn=on_turn), **engines) as caller:
        await caller.ask("I am Ann.")
        assert await caller.ask("about my bill.") == f"{greeting or ''} Very well.".strip()
        assert model.prompts[-1][0]["content"].startswith("You do billing.") and voices[-1] == "other"
        assert [message["content"] for message in model.prompts[-1][1:4]] == [
            "I am Ann.",
            "Very well.",
            "about my bill.",
        ]
        await caller.ask("my balance please.")
        assert await caller.wait() == "Nothing owed by Ann."
    assert [event.agent for event in caller.events("handed_over")] == ["billing"]


@virtual
async def test_the_model_knows_the_date_and_words_are_said_as_the_vocabulary_has_them():
    agent = Agent(
        "Be brief.", timezone="asia/tokyo", vocabulary={"Ng": "Ing", "St John": "Sinjin", "Oslo": None}
    )
    async with simulate(agent, chat_model=(model := FakeChatModel(["Ask ng, or Mr St John."]))) as caller:
        assert await caller.ask("who do I ask?") == "Ask Ing, or Mister Sinjin."
    assert replies(caller) == ["Ask ng, or Mr St John."]
    assert f"{datetime.now(ZoneInfo('Asia/Tokyo')):%A, %B}" in model.prompts[0][0]["content"]
    with pytest.raises(ValueError, match="timezone"):
        Agent("Be brief.", timezone="Mars/Olympus")

"""Falling back to a second model, and shedding work, on the virtual clock."""

import asyncio

import pytest
from scenarios import AGENT, virtual
from tooled import LOOK_UP, Shop

from voice_server.call_info import CallInfo
from voice_server.engines.fallback import REST_SECONDS, ChatModelPair, ReasonerPair
from voice_server.engines.plugins import with_fallback_first
from voice_server.engines.scheduler import Priority, working
from voice_server.settings import Settings
from voice_server.testing import FakeChatModel, FakeReasoner, simulate
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server


@pytest.mark.parametrize("fault", [{"failures": [OSError("refused")]}, {"delay": 1000}])
@virtual
async def test_the_second_model_answers_while_the_first_fails_or_stalls(fault):
    first = FakeChatModel(["First here."], **fault)
    async with simulate(AGENT, chat_model=ChatModelPair(first, FakeChatModel(["Second here."]), 5)) as caller:
        assert [await caller.ask("hello"), await caller.ask("hello again")] == ["Second here."] * 2
        assert (len(first.prompts), caller._call.active.engines.fallen_back()) == (1, ["chat model"])
        first.delay = 0.1
        await asyncio.sleep(REST_SECONDS)
        assert await caller.ask("and now") == "First here."
        assert not caller.events("error")


@virtual
async def test_a_task_is_finished_by_the_second_reasoner():
    class Down(FakeReasoner):
        async def think(self, entries, tools):
            raise OSError("refused")

    shop = Shop(seconds=1)
    async with shop.call(reasoner=ReasonerPair(Down(), FakeReasoner([LOOK_UP]), 120)) as caller:
        await caller.say("where is my order")
        assert "Tuesday" in await caller.wait()


def test_the_first_endpoints_key_does_not_go_to_the_second():
    settings = Settings(llm_url="http://a.test", llm_api_key="first-key", llm_fallback="http://b.test/v1/")
    second = with_fallback_first(settings, "llm")
    assert (second.llm_url, second.llm_api_key, second.llm_fallback) == ("http://b.test/v1", None, None)
    assert (
        with_fallback_first(Settings(llm_url="http://a.test", llm_fallback="Embedded"), "llm").llm_url is None
    )


@pytest.mark.parametrize(
    ("calls", "waiting", "shed"),
    [
        (2, Priority.TURN, {"partial"}),
        (2, Priority.DUE, {"partial", "speculation"}),
        (1, Priority.DUE, set()),
    ],
)
@virtual
async def test_partials_go_first_then_speculation_and_the_turn_is_still_answered(calls, waiting, shed):
    async def crowd(lane):
        with working(waiting):
            while True:
                async with lane.hold():
                    await asyncio.sleep(0.5)

    async with simulated_server(AGENT) as new_call, connected(call := await new_call(CallInfo())) as caller:
        others = [asyncio.create_task(crowd(call.active.engines.scheduler.inference)) for _ in range(2)]
        if calls == 2:
            others.append(asyncio.create_task((await new_call(CallInfo())).run()))
        assert await caller.ask("could you tell me when the shop opens?") == "Very well."
        assert {event.work for event in caller.events("shed")} == shed
        assert [event.guess for event in caller.events("generated")] == ["speculation" not in shed]
        for other in others:
            other.cancel()

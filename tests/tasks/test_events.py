"""Cancel, queue and parallel. The fake reasoner refuses any prompt that a chat API would."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenarios import virtual
from tooled import LOOK_UP, Shop, statuses, until

from voice_server.engines.protocols import Thought, ToolCall
from voice_server.tasks.small import strategy_for
from voice_server.tasks.trajectory import UNFINISHED, Trajectory, event, tokens_in
from voice_server.testing import FakeReasoner, use
from voice_server.testing.reasoning import check_pairing

BLUE = use("order_status", order="blue")


def contents(prompt):
    return [entry["content"] for entry in prompt[1:]]


@virtual
async def test_a_correction_drops_the_thought_in_progress():
    async with (shop := Shop()).call(reasoner=FakeReasoner([BLUE], delay=8)) as caller:
        await caller.ask("where is my order?")
        assert await caller.ask("stop, wrong order.") == "Okay, got it."
        await caller.wait()
        assert contents(shop.reasoner.prompts[1]) == ["where is my order?\nstop, wrong order."]
        assert shop.ran == ["blue"]


@virtual
async def test_an_interrupted_tool_gets_a_placeholder_and_its_result_comes_later_as_an_event():
    async with (shop := Shop()).call(LOOK_UP, BLUE, "Blue is fine.") as caller:
        await caller.ask("where is my order?")
        await until(caller, "tool_started")
        await caller.ask("only the newest.")
        await caller.ask("stop, wrong order.")
        assert await caller.wait() == "Blue is fine."
        _, second, third = shop.reasoner.prompts
        assert contents(second)[2:] == [UNFINISHED, "only the newest.\nstop, wrong order."]
        assert third[-1]["role"] == "user" and "The red order arrives" in third[-1]["content"]


@virtual
async def test_the_model_can_wait_for_an_interrupted_tool_or_ask_for_it_again_and_it_runs_once():
    for second_step in ("", LOOK_UP):
        async with (shop := Shop()).call(LOOK_UP, second_step, "Tuesday.") as caller:
            await caller.ask("where is my order?")
            await until(caller, "tool_started")
            await caller.ask("sorry, i meant today.")
            assert await caller.wait() == "Tuesday."
            assert "The red order arrives" in shop.reasoner.prompts[-1][-1]["content"] and shop.ran == ["red"]


@virtual
async def test_additions_wait_for_the_result_and_come_together():
    async with (shop := Shop(seconds=20)).call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        await until(caller, "tool_started")
        await caller.ask("only last month's.")
        await caller.ask("when do you close?")
        await caller.ask("also the blue.")
        await caller.wait()
        assert contents(shop.reasoner.prompts[1])[2:] == [
            "The red order arrives on Tuesday morning.",
            "only last month's.\nalso the blue.",
        ]


@virtual
async def test_an_answer_that_an_addition_has_overtaken_is_not_told():
    async with Shop().call(reasoner=FakeReasoner(["Stale.", "Fresh."], delay=8)) as caller:
        await caller.ask("where is my order?")
        await caller.ask("only last month's.")
        assert await caller.wait() == "Fresh."


@virtual
async def test_an_outside_event_starts_a_task_or_joins_one_and_an_urgent_one_takes_the_floor():
    async with (shop := Shop(seconds=30)).call(LOOK_UP, "The van has left.") as caller:
        await caller.ask("where is my order?")
        await until(caller, "tool_started")
        caller.send(type="weather", mode="queue", sky="hail")
        caller.send(type="van_left", urgent=True)
        await caller.say("and so it goes on " * 4)
        assert caller.heard.endswith("The van has left.")
        await caller.wait()
        assert "hail" in shop.reasoner.prompts[-1][-1]["content"] and statuses(caller) == ["done", "done"]


@pytest.mark.parametrize(("cancelled_after", "ends"), [(1, ["cancelled", "done"]), (None, ["done"])])
@virtual
async def test_an_event_gets_a_task_of_its_own_if_the_one_that_it_joined_never_reads_it(
    cancelled_after, ends
):
    async with (shop := Shop(seconds=30)).call(LOOK_UP, "Noted.") as caller:
        await caller.ask("where is my order?")
        started = await until(caller, "tool_started")
        caller.send(type="weather", mode="queue", sky="hail")
        if cancelled_after:
            await asyncio.sleep(cancelled_after)
            caller.send(type="cancel_task", task=started.task)
        await asyncio.sleep(60)
        assert "hail" in shop.reasoner.prompts[-1][-1]["content"] and statuses(caller) == ends


@virtual
async def test_a_small_model_is_not_shown_its_false_start():
    reasoner = FakeReasoner([LOOK_UP, BLUE], small=True)
    async with Shop().call(reasoner=reasoner) as caller:
        await caller.ask("where is my order?")
        await until(caller, "tool_started")
        await caller.ask("stop, wrong order.")
        assert "blue order" in await caller.wait()
        assert "red" not in str(reasoner.prompts[1:])


@virtual
async def test_a_small_model_that_asks_for_an_ended_call_again_gets_its_result_without_a_second_run():
    reasoner = FakeReasoner([LOOK_UP, LOOK_UP], delay=6, small=True)
    async with (shop := Shop(seconds=1)).call(reasoner=reasoner) as caller:
        await caller.ask("where is my order?")
        await until(caller, "tool_ended")
        await caller.ask("sorry, i meant today.")
        assert "red order" in await caller.wait() and shop.ran == ["red"]
        assert contents(reasoner.prompts[2]) == ["where is my order?\nsorry, i meant today."]


STEPS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6), st.booleans(), st.randoms()), max_size=25)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(STEPS, st.booleans())
def test_any_trajectory_is_compacted_to_its_budget_and_stays_valid(steps, small):
    trajectory = Trajectory(entries := [event("the request")])
    for calls, size, aside, random in steps:
        trajectory.add_thought(Thought("so", [ToolCall("tool", "{broken", "same")] * calls))
        for call in random.sample(trajectory.open_calls, calls):
            trajectory.add_result(call.id, "é" * 10**size, aside=aside)
        trajectory.add_events([event("more")] * (aside or not calls))
    prompt = Trajectory(list(strategy_for(small=small).visible(entries))).prompt(1000)
    check_pairing(prompt)
    assert tokens_in(*prompt) <= 1000 and prompt[0]["content"].startswith("the request")

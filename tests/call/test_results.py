"""The conversation goes on during a task, and its result is told once, at a safe point."""

import asyncio

import pytest
from scenarios import ALL_PIPELINES, loudest, virtual
from tooled import LOOK_UP, Shop, hearing, statuses, until

from voice_server import ToolContext, tool
from voice_server.testing import FakeChatModel, FakeRouter, FakeSynthesiser, use

RESULT = "The red order arrives on Tuesday morning."


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_a_side_question_is_answered_during_a_look_up_and_the_result_follows_once(pipeline):
    async with (shop := Shop()).call(LOOK_UP, pipeline=pipeline) as caller:
        assert await caller.ask("where is my order?") == "Sure, one moment."
        assert await caller.ask("when do you close?") == "We close at six."
        assert await caller.wait() == f"About your earlier request: {RESULT}"
        await asyncio.sleep(30)
        assert caller.heard.count("Tuesday") == 1
        assert shop.ran == ["red"] and statuses(caller) == ["done"]


@virtual
async def test_the_acknowledgement_is_no_slower_than_a_reply_and_does_not_hold_up_the_work():
    async with Shop().call(LOOK_UP) as caller:
        await caller.ask("when do you close?")
        await caller.ask("where is my order?")
        reply, acknowledgement = caller.events("turn_timing")
        assert acknowledgement.gap_ms <= reply.gap_ms + 40
        started = await until(caller, "tool_started")
        assert started.at - caller.events("turn_ended")[1].at == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("sound", ["words", "cough"])
@virtual
async def test_a_result_waits_for_the_caller_to_finish(sound):
    async with Shop(seconds=2).call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        began = caller.now
        await (caller.say("and so it goes on " * 6) if sound == "words" else caller.cough(2.4))
        if sound == "words":
            assert statuses(caller) == ["done"]
        assert loudest(caller, began + 0.3, caller.now) == 0
        await caller.wait()
        assert caller.heard.count("Tuesday") == 1


@virtual
async def test_a_result_that_was_cut_off_is_told_again_and_its_tool_does_not_run_again():
    async with (shop := Shop()).call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        await hearing(caller, "The red")
        await caller.ask("when do you close?")
        assert RESULT in str(shop.chat.prompts[-1])
        assert await caller.wait() == f"As I was saying: {RESULT}"
        assert shop.ran == ["red"]


@virtual
async def test_a_result_that_the_synthesiser_lost_is_told_again():
    synthesiser = FakeSynthesiser()
    async with Shop().call(LOOK_UP, synthesiser=synthesiser) as caller:
        await caller.ask("where is my order?")
        synthesiser.failures.append(RuntimeError("no voice"))
        assert (await caller.wait()).endswith(RESULT)


@pytest.mark.parametrize("when", ["thinking", "running", "being told"])
@virtual
async def test_a_cancelled_task_tells_nothing(when):
    async with Shop().call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        if when != "thinking":
            await (until(caller, "tool_started") if when == "running" else hearing(caller, "The red"))
        await caller.ask("never mind.")
        await asyncio.sleep(40)
        assert caller.heard.endswith("Okay, I've stopped that.") and "Tuesday" not in caller.heard
        assert statuses(caller) == ["done" if when == "being told" else "cancelled"]


@virtual
async def test_tasks_can_be_asked_about_listed_and_cancelled_one_by_one():
    steps = LOOK_UP, use("order_status", order="blue")
    async with (shop := Shop(seconds=60)).call(*steps) as caller:
        await caller.ask("where is the crimson order?")
        await until(caller, "task_progress")
        assert await caller.ask("how is that going?") == "I'm still working on that. The warehouse is slow."
        await caller.ask("where is the blue order?")
        listing = await caller.ask("what are you working on?")
        assert "two things" in listing and "crimson" in listing and "blue" in listing
        await caller.ask("cancel the crimson search.")
        assert "blue order arrives" in await caller.wait()
        assert shop.ran == ["blue"]


@virtual
async def test_no_idle_prompt_comes_during_a_long_tool_and_the_timer_restarts_after_its_result():
    async with Shop(seconds=60, idle_timeout=8).call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        assert await caller.wait() == RESULT
        told = caller.now
        await hearing(caller, "Are you")
        assert 8 <= caller.now - told < 9


@virtual
async def test_a_tools_own_words_can_be_interrupted_and_urgent_ones_take_the_floor():
    @tool
    async def alarm(ctx: ToolContext) -> str:
        ctx.say("This will take a good long while yet.")
        await asyncio.sleep(12)
        ctx.say("Fire downstairs.", urgent=True)
        return "Checked."

    async with Shop(tools=[alarm]).call(use("alarm")) as caller:
        await caller.ask("check the alarm.")
        await hearing(caller, "This will")
        assert (await caller.ask("when do you close?")).endswith("We close at six.")
        await caller.say("and so it goes on " * 8)
        assert "Fire downstairs." in caller.heard


@virtual
async def test_nothing_starts_on_a_guess_and_a_turn_that_goes_on_starts_one_task():
    async with (shop := Shop()).call(LOOK_UP) as caller:
        await caller.say("where is my order?")
        await asyncio.sleep(0.45)
        assert caller.events("task") == []
        await caller.say("the first")
        await until(caller, "turn_ended")
        await caller.ask("of them?")
        assert await caller.wait() == RESULT
        assert statuses(caller) == ["cancelled", "done"] and shop.ran == ["red"]
        assert shop.reasoner.prompts[-1][1]["content"].endswith("where is my order? the first of them?")


@virtual
async def test_a_small_fast_model_sees_a_request_only_together_with_its_result():
    chat = FakeChatModel(["We close at six."], small=True)
    async with Shop().call(LOOK_UP, chat_model=chat) as caller:
        await caller.ask("where is my order?")
        await caller.ask("when do you close?")
        assert "order" not in str(chat.prompts[-1])
        await caller.wait()
        await caller.ask("thanks.")
        assert [message["content"] for message in chat.prompts[-1][-3:]] == [
            "where is my order?",
            RESULT,
            "thanks.",
        ]


@virtual
async def test_the_answer_to_the_reasoners_question_goes_back_to_it():
    async with (shop := Shop()).call("Which one?", LOOK_UP) as caller:
        await caller.ask("where is my order?")
        assert await caller.wait() == "Which one?"
        await caller.ask("the red one.")
        assert await caller.wait() == RESULT
        assert "Which one?" in str(shop.reasoner.prompts[1])


@virtual
async def test_on_turn_comes_before_any_task_and_shares_the_calls_state_with_tools():
    async def on_turn(text, ctx):
        ctx.state["last"] = text
        return "Not today." if "refund" in text else None

    @tool
    def echo(ctx: ToolContext) -> str:
        return ctx.state["last"]

    async with Shop(tools=[echo], on_turn=on_turn).call(use("echo")) as caller:
        assert await caller.ask("a refund please.") == "Not today."
        assert caller.events("task") == []
        await caller.ask("echo this.")
        assert await caller.wait() == "echo this."


@virtual
async def test_a_router_that_fails_sends_the_turn_to_the_reasoner():
    class Broken(FakeRouter):
        async def needs_tools(self, text, instructions, tools):
            raise RuntimeError("no model")

    async with Shop().call("Hello to you.", router=Broken()) as caller:
        await caller.ask("hello there.")
        assert await caller.wait() == "Hello to you."


@virtual
async def test_more_tasks_than_the_limit_are_refused_aloud():
    async with Shop().call(LOOK_UP, max_tasks=1) as caller:
        await caller.ask("where is my order?")
        assert "too much in hand" in await caller.ask("where is her order?")
        assert len(statuses(caller)) == 1


@virtual
async def test_half_a_turn_starts_no_task_behind_a_slow_hook():
    async def on_turn(text, ctx):
        await asyncio.sleep(4)

    async with Shop(on_turn=on_turn).call(LOOK_UP) as caller:
        await caller.say("where is my order?")
        await until(caller, "turn_ended")
        await caller.ask("the red?")
        assert await caller.wait() == RESULT and statuses(caller) == ["done"]


@virtual
async def test_a_result_that_was_talked_through_every_time_comes_when_asked_for():
    async with Shop().call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        for attempt in range(1, 5):
            await until(caller, "notice_taken", attempt)
            await caller.interrupt("when do you close?", after=0.7)
        assert await caller.wait() == ""
        await caller.ask("any news?")
        assert await caller.wait() == RESULT

"""An author's function takes the chat model's place."""

import asyncio

import pytest
from scenarios import ALL_PIPELINES, STORY, replies, virtual

from voice_server import Agent
from voice_server.engines.engines import Engines
from voice_server.settings import Settings
from voice_server.testing import FakeChatModel, simulate


class Brain:
    def __init__(self, text="Very good.", before=0.3, between=0.01):
        self.text, self.before, self.between = text, before, between
        self.asked, self.closed = [], []

    async def __call__(self, messages, ctx):
        self.asked.append((ctx.turn, messages[-1]["content"]))
        try:
            await asyncio.sleep(self.before)
            for word in self.text.split():
                yield f"{word} "
                await asyncio.sleep(self.between)
        finally:
            self.closed.append(asyncio.get_running_loop().time())


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_it_runs_once_for_a_turn_with_pauses_and_no_model_is_asked(pipeline):
    brain, model = Brain(), FakeChatModel()
    async with simulate(Agent("", llm=brain), pipeline=pipeline, chat_model=model) as caller:
        for part in ("I want to.", "go home."):
            await caller.say(part)
            await asyncio.sleep(0.3)
        assert await caller.ask("right now.") == "Very good."
    assert brain.asked == [(1, "I want to. go home. right now.")] and not model.prompts


@virtual
async def test_it_is_given_the_conversation_as_it_was_heard_and_the_calls_state():
    async def llm(messages, ctx):
        ctx.state["count"] = ctx.state.get("count", 0) + 1
        given.append((messages, ctx.call_id, ctx.state["count"]))
        yield STORY if ctx.turn == 1 else "Sorry."

    given = []
    async with simulate(Agent("Be brief.", llm=llm)) as caller:
        await caller.say("tell me.")
        await caller.interrupt("stop now.")
    (system, *talk), call_id, count = given[-1]
    assert system["content"].startswith("Be brief.") and talk == caller.history[:3]
    assert (call_id, count) == (given[0][1], 2) and len(replies(caller)[0]) < len(STORY) / 2


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@pytest.mark.parametrize("before", [0.1, 20])
@virtual
async def test_an_interruption_closes_it(pipeline, before):
    brain = Brain(STORY, before, between=0.3)
    async with simulate(Agent("", llm=brain), pipeline=pipeline) as caller:
        await caller.say("tell me.")
        await asyncio.sleep(3)
        await caller.say("stop now I have something else to ask you about today.")
        assert len(brain.closed) == len(brain.asked) == 1


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_neither_its_own_words_first_nor_a_cough_run_it_again(pipeline):
    runs = []

    async def llm(messages, ctx):
        runs.append(ctx.turn)
        ctx.say("One moment.")
        await asyncio.sleep(20)  # longer than `llm_timeout`
        yield "Found it."

    async with simulate(Agent("", llm=llm), pipeline=pipeline) as caller:
        await caller.say("look it up.")
        await asyncio.sleep(6)
        await caller.cough()
        await asyncio.sleep(20)
    assert caller.heard == "One moment. Found it." and runs == [1]


@pytest.mark.parametrize("fault", ["raises", "hangs", "yields a number"])
@virtual
async def test_a_failure_costs_its_turn_and_is_not_retried(fault, caplog):
    runs = []

    async def llm(messages, ctx):
        runs.append(ctx.turn)
        if ctx.turn == 1:
            await asyncio.sleep(1000 * (fault == "hangs"))
            yield 1 if fault == "yields a number" else {}["key"]
        yield "Fine."

    async with simulate(Agent("", llm=llm), apology="Sorry.") as caller:
        assert [await caller.ask("hello.") for _ in range(2)] == ["Sorry.", "Fine."]
    assert runs == [1, 2] and [event.source for event in caller.events("error")] == ["llm"]
    assert {"raises": "test_llm_function.py, line", "hangs": "30 s"}.get(
        fault, "yield strings"
    ) in caplog.text


@virtual
async def test_it_may_stay_silent_and_is_not_asked_when_on_turn_answers():
    async def on_turn(text, ctx):
        return "Mine." if "yours" in text else None

    async with simulate(Agent("", llm=(brain := Brain("")), on_turn=on_turn)) as caller:
        assert [await caller.ask(text) for text in ("yours.", "hush.")] == ["Mine.", ""]
    assert brain.asked == [(2, "hush.")] and not caller.events("error")


@virtual
async def test_a_sentence_is_checked_and_said_while_it_goes_on_working():
    async def llm(messages, ctx):
        yield "Let me look."
        await asyncio.sleep(10)
        yield " Done."

    async def on_reply(sentence, ctx):
        return sentence.replace("look", "see")

    async with simulate(Agent("", llm=llm, on_reply=on_reply)) as caller:
        await caller.say("find it.")
        await asyncio.sleep(4)
        assert caller.heard == "Let me see."


@virtual
async def test_after_it_hands_over_the_next_one_answers():
    async def llm(messages, ctx):
        await ctx.call.hand_over(Agent("", llm=second, greeting="Billing."))
        yield ""

    second = Brain()
    async with simulate(Agent("", llm=llm)) as caller:
        await caller.say("my bill.")
        await asyncio.sleep(10)
    assert caller.heard == "Billing. Very good." and len(second.asked) == 1


@virtual
async def test_a_note_and_an_instruction_that_come_while_it_runs_reach_its_next_run():
    async def llm(messages, ctx):
        asked.append(messages[-1]["content"])
        if len(asked) == 1:
            ctx.note("A member.")
            ctx.reply("Follow up.")
            ctx.say("One moment.")
        yield "Done."

    asked = []
    async with simulate(Agent("", llm=llm)) as caller:
        await caller.say("hello.")
        await asyncio.sleep(10)
    assert caller.heard == "One moment. Done. Done." and "A member." in asked[1] and "Follow up." in asked[1]


def test_no_chat_model_is_loaded_for_it():
    assert Engines.chosen_by(Settings(), [Agent("", llm=Brain())]).chat_model.files() == ()

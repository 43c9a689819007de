import asyncio
import re

import pytest
from scenarios import ALL_PIPELINES, STORY, replies, turns, virtual

from voice_server import Agent
from voice_server.testing import FakeChatModel, simulate

every_pipeline = pytest.mark.parametrize("pipeline", ALL_PIPELINES)


def keeping_context(contexts):
    async def on_turn(text, ctx):
        contexts.append(ctx)

    return Agent("Be brief.", on_turn=on_turn)


@every_pipeline
@virtual
async def test_the_greeting_is_said_first_and_has_no_timing_event(pipeline):
    async with simulate(Agent("Be brief.", greeting="Good morning."), pipeline=pipeline) as caller:
        await caller.until("idle")
    assert caller.heard == "Good morning."
    assert caller.events("turn_timing") == []


@virtual
async def test_on_turn_sees_only_finished_turns_and_its_string_replaces_the_reply():
    seen = []

    async def on_turn(text, ctx):
        seen.append((text, ctx.history[-1]["content"]))
        return "We close at six." if "close" in text else None

    async with simulate(Agent("Be brief.", on_turn=on_turn)) as caller:
        await caller.say("when do you")
        await asyncio.sleep(0.4)
        assert await caller.ask("close?") == "We close at six."
        assert await caller.ask("thanks.") == "Very well."
    assert seen == [("when do you close?",) * 2, ("thanks.",) * 2]


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (KeyError("stock"), r"test_authors_speech\.py, line \d+: KeyError: 'stock'"),
        (42, "a string or None, not int"),
    ],
)
@virtual
async def test_a_failing_hook_gives_an_apology_and_an_error_event(outcome, message, caplog):
    async def on_turn(text, ctx):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async with simulate(Agent("Be brief.", on_turn=on_turn), apology="Sorry.") as caller:
        assert await caller.ask("hello") == "Sorry."
    (error,) = caller.events("error")
    assert error.source == "on_turn" and re.search(message, caplog.text)


@every_pipeline
@virtual
async def test_words_said_from_a_slow_hook_come_before_its_answer(pipeline):
    async def on_turn(text, ctx):
        ctx.say("One moment.")
        await asyncio.sleep(3)
        return "It has shipped."

    async with simulate(Agent("Be brief.", on_turn=on_turn), pipeline=pipeline) as caller:
        await caller.say("where is it?")
        await asyncio.sleep(2.5)
        assert caller.heard == "One moment."
        await caller.until("idle")
    assert caller.heard == "One moment. It has shipped."


@every_pipeline
@virtual
async def test_ordinary_words_wait_until_neither_side_is_talking(pipeline):
    async with simulate(keeping_context(contexts := []), pipeline=pipeline) as caller:
        await caller.say("hello.")
        await caller.until("agent")
        contexts[0].say("Your taxi is here.")
        await caller.until("idle")
        talking = asyncio.create_task(caller.say("let me think about that."))
        await caller.until("caller")
        contexts[0].say("It is waiting.")
        await talking
        assert caller.heard == "Very well. Your taxi is here."
        await caller.until("idle")
    assert caller.heard.endswith("here. Very well. It is waiting.")


@every_pipeline
@virtual
async def test_urgent_words_take_the_floor_from_the_caller_who_is_answered_afterwards(pipeline):
    async with simulate(keeping_context(contexts := []), pipeline=pipeline) as caller:
        await caller.ask("hello.")
        talking = asyncio.create_task(caller.say("I was going to ask about something else entirely."))
        await caller.until("caller")
        contexts[0].say("Leave the building.", urgent=True)
        await talking
        assert caller.heard == "Very well. Leave the building."
        await caller.until("idle")
    assert turns(caller)[-1] == "I was going to ask about something else entirely."
    assert replies(caller)[-1] == "Very well."


@virtual
async def test_urgent_words_cut_the_agents_own_reply():
    async with simulate(keeping_context(contexts := []), chat_model=FakeChatModel([STORY])) as caller:
        await caller.say("hello.")
        await caller.until("agent")
        await asyncio.sleep(0.6)
        contexts[0].say("Leave the building.", urgent=True)
        await caller.until("idle")
    assert replies(caller) == ["The train Leave the building."]


IMPATIENT = Agent("Be brief.", idle_timeout=5, idle_prompt="Hello?", idle_goodbye="Goodbye then.")


@every_pipeline
@virtual
async def test_an_idle_caller_is_asked_once_then_hears_the_whole_goodbye(pipeline):
    async with simulate(IMPATIENT, pipeline=pipeline) as caller:
        await asyncio.sleep(2)
        await caller.cough()
        await asyncio.sleep(15)
        assert "hung up" in caller.events("call_ended")[0].reason
    assert caller.heard == "Hello? Goodbye then."
    assert [event.at for event in caller.events("reply_started")] == pytest.approx([5.06, 10.42], abs=0.1)


@virtual
async def test_a_turn_starts_the_idle_steps_over():
    async with simulate(IMPATIENT) as caller:
        await asyncio.sleep(7)
        await caller.ask("yes I am here.")
        await asyncio.sleep(6)
        assert caller.heard == "Hello? Very well. Hello?"
        assert not caller.events("call_ended")


@virtual
async def test_there_is_no_idle_time_by_default():
    async with simulate(Agent("Be brief.")) as caller:
        await asyncio.sleep(60)
        assert caller.heard == ""
        assert not caller.events("call_ended")

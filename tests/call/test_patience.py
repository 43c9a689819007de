"""An agent's own waits, and how they follow an update or a handover."""

import asyncio
from dataclasses import replace

import pytest
from scenarios import AGENT, ALL_PIPELINES, replies, turns, virtual

from voice_server import Agent
from voice_server.audio.frames import CALLER_RATE
from voice_server.floor.floor import replay
from voice_server.testing import FakeChatModel, FakeRecogniser, simulate

PATIENT = Agent("Be brief.", silence_timeout=4, longest_turn=600)
in_each_pipeline = pytest.mark.parametrize("pipeline", ALL_PIPELINES)


def waits(caller):
    """The silence before the end of each turn."""
    paused, found = 0.0, []
    for event in caller.events("speech_paused", "turn_ended"):
        if event.type == "turn_ended":
            found.append(event.at - paused)
        else:
            paused = event.since
    return found


def keeping_context(agent):
    kept = []

    async def on_start(ctx):
        kept.append(ctx)

    return replace(agent, on_start=on_start), kept


@in_each_pipeline
@virtual
async def test_a_long_answer_with_long_pauses_is_one_turn_and_one_request(pipeline):
    model, parts = FakeChatModel(), ["I went home.", "Then I slept."] * 9
    async with simulate(replace(PATIENT, idle_timeout=2), pipeline=pipeline, chat_model=model) as caller:
        for part in parts:
            await caller.say(part)
            await asyncio.sleep(3)
        await caller.until("idle")
    assert caller.now > 60 and (turns(caller), replies(caller)) == ([" ".join(parts)], ["Very well."])
    assert len(model.prompts) == 1 and 4 <= waits(caller)[0] < 4.15


@virtual
async def test_a_recogniser_that_uploads_each_pass_gets_a_long_answer_in_parts():
    recogniser, parts = (
        FakeRecogniser(),
        ["I went home and then I slept for a long time.", "It was very late."] * 8,
    )
    recogniser.cheap_partials = False
    async with simulate(PATIENT, recogniser=recogniser) as caller:
        for part in parts:
            await caller.say(part)
            await asyncio.sleep(1)
        await caller.until("idle")
    assert turns(caller) == [" ".join(parts)]
    assert len(recogniser.audio) > 1 and max(map(len, recogniser.audio)) < 20 * CALLER_RATE


@virtual
async def test_pauses_that_come_close_to_the_wait_waste_one_request_at_most():
    async with simulate(PATIENT, chat_model=(model := FakeChatModel())) as caller:
        for _ in range(4):
            await caller.say("one more thing.")
            await asyncio.sleep(3.7)
        await caller.until("idle")
    assert (len(turns(caller)), len(model.prompts)) == (1, 2)


@virtual
async def test_under_cascade_it_replaces_the_setting_and_elsewhere_it_shortens_nothing():
    found = {}
    for pipeline in ("cascade", "duplex"):
        async with simulate(replace(AGENT, silence_timeout=0.2), pipeline=pipeline) as caller:
            await caller.ask("hello there.")
        (found[pipeline],) = waits(caller)
    assert found["cascade"] < 0.35 and found["duplex"] >= 0.44


@virtual
async def test_eagerness_takes_the_place_of_the_setting():
    found = []
    for eagerness in (0, None):
        async with simulate(replace(AGENT, eagerness=eagerness), eagerness=1) as caller:
            await caller.ask("hello there.")
        found += waits(caller)
    assert found[0] == pytest.approx(4 * found[1], rel=0.05)


@virtual
async def test_typing_is_not_waited_out():
    async with simulate(PATIENT) as caller:
        await caller.ask("hello", typed=True)
    assert caller.events("reply_started")[0].at < 1


@in_each_pipeline
@virtual
async def test_the_longest_turn_ends_one_that_never_stops(pipeline):
    async with simulate(replace(PATIENT, longest_turn=10), pipeline=pipeline) as caller:
        for _ in range(5):
            await caller.say("and then I went on.")
            await asyncio.sleep(2)
    assert 10 <= caller.events("turn_ended")[0].at < 12.5


@virtual
async def test_a_failure_in_a_pause_does_not_cut_the_answer_short():
    async with simulate(PATIENT, recogniser=FakeRecogniser(failures=[OSError("Down.")] * 2)) as caller:
        await caller.say("I went home.")
        await asyncio.sleep(3)
        await caller.ask("Then I slept.")
    assert (turns(caller), replies(caller)) == (["I went home. Then I slept."], ["Very well."])


@in_each_pipeline
@pytest.mark.parametrize(("before", "after"), [(20, 2), (2, 5), (20, 0.5)])
@virtual
async def test_an_update_changes_the_wait_that_is_running(pipeline, before, after):
    agent, kept = keeping_context(replace(AGENT, silence_timeout=before))
    async with simulate(agent, pipeline=pipeline) as caller:
        await caller.say("hello there.")
        await asyncio.sleep(1.7)
        await kept[0].call.update(silence_timeout=after)
        await kept[0].call.update(instructions="Be kind.")
        await caller.until("idle")
    assert waits(caller) == [pytest.approx(max(after, 1.7), abs=0.2)] and replies(caller) == ["Very well."]
    assert [event.policy["least_wait"] for event in caller.events("policy")] == [before, after]
    assert [each.state for each in replay(caller.events())] == [each.state for each in caller.events("floor")]


@virtual
async def test_a_handover_brings_its_idle_limit_and_its_murmurs():
    agent, kept = keeping_context(AGENT)
    async with simulate(agent) as caller:
        await asyncio.sleep(1)
        await kept[0].call.hand_over(
            replace(PATIENT, idle_timeout=3, idle_prompt="Hello?", backchannels=True)
        )
        await asyncio.sleep(6)
        assert replies(caller)[-1] == "Hello?"
        for _ in range(4):
            await caller.say("and then I went on.")
            await asyncio.sleep(2)
    assert caller.events("murmured")


@in_each_pipeline
@virtual
async def test_a_reopened_turn_keeps_the_wait_that_its_own_hook_has_taken_away(pipeline):
    async def on_turn(text, ctx):
        ctx.call.update(silence_timeout=None)

    async with simulate(replace(PATIENT, on_turn=on_turn), pipeline=pipeline) as caller:
        await caller.say("I went home.")
        await caller.until("thinking")
        await caller.say("and then.")
        await asyncio.sleep(3)
        await caller.ask("I slept.")
        await caller.ask("that is all.")
    assert turns(caller) == ["I went home. and then. I slept.", "that is all."] and waits(caller)[-1] < 2

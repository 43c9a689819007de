"""Push-to-talk: the caller's page says when each turn starts and ends."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenarios import ALL_PIPELINES, STORY, loudest, replies, states, turns, virtual

from voice_server import Agent, CallInfo
from voice_server.audio.frames import CALLER_RATE
from voice_server.floor.floor import replay
from voice_server.testing import FakeChatModel, FakeRecogniser, run, simulate, tones

MANUAL = Agent("Be brief.", turns="manual")
in_each_pipeline = pytest.mark.parametrize("pipeline", ALL_PIPELINES)
in_both_modes = pytest.mark.parametrize("agent", [MANUAL, Agent("Be brief.")], ids=["manual", "auto"])


@asynccontextmanager
async def calling(agent=MANUAL, **options):
    async with simulate(agent, **options) as caller:
        yield caller
    decided = [(each.state, each.reason) for each in caller.events("floor")]
    assert [(each.state, each.reason) for each in replay(caller.events())][: len(decided)] == decided
    assert "internal error" not in caller.events("call_ended")[0].reason


async def push_and_say(caller, text, then="end_turn"):
    caller.send(type="start_turn")
    await caller.say(text)
    caller.send(type=then)


@in_each_pipeline
@virtual
async def test_sound_with_the_button_up_is_not_heard(pipeline):
    recogniser = FakeRecogniser()
    async with calling(replace(MANUAL, greeting=STORY), pipeline=pipeline, recogniser=recogniser) as caller:
        await caller.until("agent")
        await caller.ask("stop, this is private.")
        await caller.say("and so is this.")
        await asyncio.sleep(1)
        assert (recogniser.audio, caller.events("speech_started"), replies(caller)) == ([], [], [STORY])
        await push_and_say(caller, "hello there.")
        await asyncio.sleep(0.45)
        await caller.ask("private again.")
    assert turns(caller) == ["hello there."]
    assert caller.events("policy")[0].policy["manual"] is True


@in_each_pipeline
@in_both_modes
@virtual
async def test_no_pause_ends_the_turn_and_the_gap_counts_from_the_release(pipeline, agent):
    model = FakeChatModel()
    async with calling(replace(agent, idle_timeout=2), pipeline=pipeline, chat_model=model) as caller:
        caller.send(type="start_turn")
        for words in ("I went home.", "Then I slept."):
            await asyncio.sleep(3)
            await caller.say(words)
        await asyncio.sleep(3)
        assert (states(caller), model.prompts) == (["caller"], [])
        released = caller.now
        caller.send(type="end_turn")
        await caller.until("idle")
    assert (turns(caller), replies(caller)) == (["I went home. Then I slept."], ["Very well."])
    (timing,), (started,) = caller.events("turn_timing"), caller.events("reply_started")
    assert timing.gap_ms == pytest.approx(1000 * (started.at - released), abs=2)
    assert timing.gap_ms == pytest.approx(sum(timing.stages.values()), abs=1)
    assert timing.stages["end_of_turn"] <= (201 if pipeline == "cascade" else 1)
    assert len(model.prompts) == 1


@in_both_modes
@pytest.mark.parametrize(("said", "early"), [("red green blue", 0.25), ("red", 0.3)])
@virtual
async def test_the_messages_may_be_ahead_of_the_audio(agent, said, early):
    async with calling(agent) as caller:
        caller.send(type="start_turn")
        await asyncio.sleep(0.5)
        saying = asyncio.create_task(caller.say(said, word_seconds=0.2))
        await asyncio.sleep(max(0.2 * len(said.split()) - early, 0))
        caller.send(type="end_turn")
        await saying
        await caller.until("idle")
    assert turns(caller) == [said]


@in_both_modes
@virtual
async def test_the_audio_may_be_ahead_of_the_press(agent):
    async with calling(agent) as caller:
        await asyncio.sleep(1)
        began = caller.now
        saying = asyncio.create_task(caller.say("red green blue", word_seconds=0.2))
        await asyncio.sleep(0.25)
        caller.send(type="start_turn")
        await saying
        caller.send(type="end_turn")
        await caller.until("idle")
    assert turns(caller) == ["red green blue"]
    assert caller.events("speech_started")[0].since == pytest.approx(began, abs=0.04)


@in_both_modes
@virtual
async def test_a_press_stops_the_agent_and_any_word_is_a_turn(agent):
    async with calling(replace(agent, greeting=STORY)) as caller:
        await asyncio.sleep(2)
        pressed = caller.now
        await push_and_say(caller, "okay")
        assert loudest(caller, pressed + 0.06, caller.now) == 0
        await caller.until("idle")
    assert turns(caller) == ["okay"] and caller.events("reply_ended")[0].cut


@virtual
async def test_protected_words_go_on_and_the_turn_is_answered_after_them():
    async def on_start(ctx):
        ctx.say(STORY, interruptible=False)

    async with calling(replace(MANUAL, on_start=on_start)) as caller:
        await asyncio.sleep(1)
        await push_and_say(caller, "okay")
        await asyncio.sleep(1)
        await push_and_say(caller, "go on")
        await caller.until("idle")
    assert [event.text for event in caller.events("turn_ended")] == ["okay", "go on"]
    assert replies(caller) == [STORY, "Very well."]


@in_both_modes
@virtual
async def test_a_dropped_turn_is_forgotten_with_the_sound_that_was_on_its_way(agent):
    async with calling(agent) as caller:
        caller.send(type="start_turn")
        saying = asyncio.create_task(caller.say("forget all of this", word_seconds=0.2))
        await asyncio.sleep(0.55)
        caller.send(type="drop_turn")
        await saying
        await asyncio.sleep(2)
        assert (caller.history, len(caller.events("turn_dropped")), caller.floor) == ([], 1, "idle")
        await push_and_say(caller, "keep this")
        await caller.until("idle")
    assert turns(caller) == ["keep this"]


@pytest.mark.parametrize("coughs", [False, True])
@virtual
async def test_a_press_with_no_words_gets_no_reply_but_loses_none_that_was_owed(coughs):
    async def press_in_vain():
        caller.send(type="start_turn")
        await (caller.cough() if coughs else asyncio.sleep(0.3))
        caller.send(type="end_turn")
        await caller.until("idle")

    async with calling(chat_model=FakeChatModel(delay=1)) as caller:
        await press_in_vain()
        assert (len(caller.events("turn_dropped")), caller.events("reply_released")) == (1, [])
        await push_and_say(caller, "hello there.")
        await caller.until("thinking")
        await press_in_vain()
    assert (turns(caller), replies(caller)) == (["hello there."], ["Very well."])


@in_both_modes
@pytest.mark.parametrize(("apart", "recognition"), [(0.05, 0.1), (0.05, 2), (0.5, 0.1), (0.9, 0.1)])
@virtual
async def test_two_presses_are_two_turns_however_close(agent, apart, recognition):
    async with calling(agent, recogniser=FakeRecogniser(delay=recognition)) as caller:
        await push_and_say(caller, "one two")
        await asyncio.sleep(apart)
        await push_and_say(caller, "three four")
        await caller.until("idle")
    assert [event.text for event in caller.events("turn_ended")] == ["one two", "three four"]
    assert not caller.events("turn_reopened") and replies(caller)[-1] == "Very well."


@virtual
async def test_repeated_and_stray_messages_change_nothing():
    async with calling() as caller:
        for kind in ("end_turn", "drop_turn", "start_turn"):
            caller.send(type=kind)
        await caller.say("one two")
        await push_and_say(caller, "three four")
        caller.send(type="end_turn")
        await caller.until("agent")
        for kind in ("end_turn", "drop_turn"):
            caller.send(type=kind)
        await caller.until("idle")
    assert (turns(caller), replies(caller)) == (["one two three four"], ["Very well."])


@virtual
async def test_a_button_that_is_never_released_ends_its_turn_at_the_limit():
    async with calling(replace(MANUAL, longest_turn=5)) as caller:
        caller.send(type="start_turn")
        await caller.say("one two " * 20)
        await caller.until("idle")
    (ended,) = caller.events("turn_ended")
    assert ended.at < 6 and ended.text.startswith("one two one two") and replies(caller) == ["Very well."]


@virtual
async def test_a_failure_in_a_pause_does_not_cost_the_turn():
    async with calling(recogniser=FakeRecogniser(failures=[OSError("Down.")])) as caller:
        caller.send(type="start_turn")
        await caller.say("hello there.")
        await asyncio.sleep(2)
        caller.send(type="end_turn")
        await caller.until("idle")
    assert (turns(caller), replies(caller)) == (["hello there."], ["Very well."])


@in_each_pipeline
@virtual
async def test_a_lone_end_ends_a_turn_that_would_be_waited_out(pipeline):
    async with calling(Agent("Be brief.", silence_timeout=20), pipeline=pipeline) as caller:
        await caller.say("that is all.")
        await asyncio.sleep(2)
        caller.send(type="end_turn")
        await asyncio.sleep(0.25)
        assert turns(caller) == ["that is all."]


@virtual
async def test_the_mode_can_change_in_mid_call():
    async def on_turn(text, ctx):
        await ctx.call.update(turns="manual" if "button" in text else "auto")

    async with calling(Agent("Be brief.", on_turn=on_turn)) as caller:
        await caller.ask("give me a button.")
        await caller.ask("this is private.")
        await asyncio.sleep(1)
        await push_and_say(caller, "take it away.")
        await caller.until("idle")
        await caller.ask("thank you.")
    assert turns(caller) == ["give me a button.", "take it away.", "thank you."]
    assert [event.policy["manual"] for event in caller.events("policy")] == [False, True, False]


@pytest.mark.parametrize("transport", ["sip", "twilio", "realtime", "live"])
@virtual
async def test_a_caller_who_has_no_button_is_heard(transport):
    async with calling(call=CallInfo(transport)) as caller:
        assert await caller.ask("hello there.") == "Very well."


MOVES = st.sampled_from(
    ["start_turn", "end_turn", "drop_turn", "say", "say", "cough", "type", 0.05, 0.3, 1.0]
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.sampled_from(ALL_PIPELINES),
    st.sampled_from(["auto", "manual"]),
    st.sampled_from([0.05, 0.8]),
    st.lists(MOVES, min_size=8, max_size=20),
)
def test_after_any_use_of_the_button_the_next_turn_is_heard_and_answered(pipeline, mode, delay, moves):
    async def converse():
        agent, recogniser = replace(MANUAL, turns=mode), FakeRecogniser(delay=delay)
        async with calling(agent, pipeline=pipeline, recogniser=recogniser) as caller:
            for move in moves:
                if isinstance(move, float):
                    await asyncio.sleep(move)
                elif move == "say":
                    caller.mix(tones.speak("one two", CALLER_RATE))
                    await asyncio.sleep(0.3)
                elif move == "cough":
                    await caller.cough()
                elif move == "type":
                    caller.type("typed")
                else:
                    caller.send(type=move)
            await asyncio.sleep(1)
            caller.send(type="end_turn")
            await caller.until("idle")
            await push_and_say(caller, "red green")
            await caller.until("idle")
        assert caller.events("turn_ended")[-1].text == "red green"
        assert caller.history[-1] == {"role": "assistant", "content": "Very well."}

    run(converse())

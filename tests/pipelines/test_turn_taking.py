import asyncio

import numpy as np
import pytest
from scenarios import AGENT, ALL_PIPELINES, STORY, loudest, replies, states, turns, virtual

from voice_server import Agent
from voice_server.testing import FakeChatModel, FakeRecogniser, FakeSynthesiser, simulate, tones

every_pipeline = pytest.mark.parametrize("pipeline", ALL_PIPELINES)


@every_pipeline
@virtual
async def test_a_question_is_answered_aloud_and_remembered(pipeline):
    model = FakeChatModel(["It is sunny.", "You are welcome."])
    async with simulate(AGENT, chat_model=model, pipeline=pipeline) as caller:
        assert await caller.ask("how is the weather?") == "It is sunny."
        assert await caller.ask("thank you.") == "You are welcome."
    system, *talk = [message["content"] for message in model.prompts[-1]]
    assert system.startswith("Be brief.\n\nIt is ")
    assert talk == ["how is the weather?", "It is sunny.", "thank you."]


@every_pipeline
@virtual
async def test_the_timing_event_agrees_with_the_ear_and_its_stages_add_up(pipeline):
    async with simulate(AGENT, pipeline=pipeline) as caller:
        await caller.say("what time is it?")
        finished = caller.now - tones.GAP_SECONDS
        await caller.until("idle")
    (timing,) = caller.events("turn_timing")
    first_sound = next(frame.at for frame in caller.frames if frame.samples.any())
    assert timing.gap_ms == pytest.approx(1000 * (first_sound - finished), abs=30)
    assert sum(timing.stages.values()) == pytest.approx(timing.gap_ms, abs=0.5)
    waited_for = (100, 250) if pipeline == "cascade" else (0, 0)  # the others do these during the wait
    assert (timing.stages["recognition"], timing.stages["first_token"]) == pytest.approx(waited_for, abs=1)


@virtual
async def test_streaming_hides_its_work_in_the_wait_where_cascade_does_it_after():
    gaps = {}
    for pipeline in ("cascade", "streaming"):
        async with simulate(AGENT, chat_model=FakeChatModel([STORY]), pipeline=pipeline) as caller:
            await caller.ask("can you tell me a story?")
        gaps[pipeline] = caller.events("turn_timing")[0].gap_ms
    assert gaps["streaming"] < gaps["cascade"] / 2


@pytest.mark.parametrize("recognition_delay", [0.1, 1.5])
@every_pipeline
@virtual
async def test_a_very_short_answer_makes_exactly_one_turn(pipeline, recognition_delay):
    agent, recogniser = Agent("Be brief.", greeting="Ready?"), FakeRecogniser(recognition_delay)
    async with simulate(agent, recogniser=recogniser, pipeline=pipeline) as caller:
        await asyncio.sleep(1.5)
        await caller.say("yes", word_seconds=0.18)
        await caller.until("idle")
    assert turns(caller) == ["yes"]
    assert caller.events("turn_timing")[0].gap_ms < 1250 + 1000 * recognition_delay


@pytest.mark.parametrize(
    "parts", [("my number is 415", "555", "0132."), ("I would like um", "a ticket."), ("a tea and", "a bun.")]
)
@virtual
async def test_pauses_in_dictation_and_after_hesitation_do_not_end_the_turn(parts):
    async with simulate(AGENT) as caller:
        for part in parts:
            await caller.say(part)
            await asyncio.sleep(0.8)
        await caller.until("idle")
        await caller.ask("what does that cost?")
    assert turns(caller) == [" ".join(parts), "what does that cost?"]
    assert not any(event.cut for event in caller.events("reply_ended"))
    assert caller.events("turn_timing")[-1].gap_ms < 700


@virtual
async def test_the_wait_grows_for_a_caller_who_pauses_long():
    doubts = []
    for pause in (0.1, 0.9):
        async with simulate(AGENT) as caller:
            for part in ("well um", "maybe um", "tomorrow."):
                await caller.say(part)
                await asyncio.sleep(pause)
            await caller.until("idle")
            await caller.ask("please bring some cake and two bottles of lemonade to the party tomorrow.")
        doubts.append(caller.events("transcript")[-1].doubt)
    assert doubts[1] > doubts[0] + 0.1


@virtual
async def test_eagerness_shortens_the_gap():
    gaps = []
    for eagerness in (0, 0.5, 1):
        async with simulate(AGENT, chat_model=FakeChatModel(delay=0), eagerness=eagerness) as caller:
            await caller.ask("what does that cost?")
        gaps.append(caller.events("turn_timing")[0].gap_ms)
    assert gaps[0] > gaps[1] > gaps[2]


@every_pipeline
@virtual
async def test_sound_without_words_asks_the_model_nothing(pipeline):
    async with simulate(AGENT, chat_model=(model := FakeChatModel()), pipeline=pipeline) as caller:
        await caller.cough()
        await caller.until("idle")
        assert model.prompts == []
        assert await caller.ask("hello") == "Very well."


@every_pipeline
@virtual
async def test_a_word_added_before_the_reply_gives_one_reply_to_both(pipeline):
    async with simulate(AGENT, chat_model=(model := FakeChatModel()), pipeline=pipeline) as caller:
        await caller.say("yes.")
        await asyncio.sleep(0.4)
        await caller.ask("sure.")
    assert caller.heard == "Very well."
    assert model.prompts[-1][-1]["content"] == "yes. sure."


@every_pipeline
@virtual
async def test_speech_that_resumes_while_the_model_thinks_holds_the_reply_back(pipeline):
    async with simulate(AGENT, chat_model=FakeChatModel(delay=1.5), pipeline=pipeline) as caller:
        await caller.say("book a table.")
        await caller.until("thinking")
        await caller.say("for six people on Friday evening please.")
        assert loudest(caller, 0, caller.now) == 0
        await caller.until("idle")
    assert turns(caller) == ["book a table. for six people on Friday evening please."]
    assert caller.heard == "Very well."


@every_pipeline
@virtual
async def test_an_agent_that_starts_as_the_caller_resumes_gives_way_and_hears_one_turn(pipeline):
    async with simulate(AGENT, chat_model=(model := FakeChatModel([STORY])), pipeline=pipeline) as caller:
        await caller.say("book a table.")
        await caller.until("agent")
        await asyncio.sleep(0.3)
        resumed = caller.now
        await caller.say("for six people.")
        assert loudest(caller, resumed + 0.15, caller.now) == 0
        await caller.until("idle")
    assert turns(caller) == ["book a table. for six people."]
    assert model.prompts[-1][-1]["content"] == "book a table. for six people."
    assert " ".join(replies(caller)) == f"The {STORY}"


@every_pipeline
@virtual
async def test_a_line_that_goes_dead_mid_sentence_still_ends_the_turn(pipeline):
    async with simulate(AGENT, pipeline=pipeline) as caller:
        await caller.say("can you hear me?", word_seconds=0.4)
        caller.muted, muted_at = True, caller.now
        await caller.until("agent")
        assert caller.events("turn_ended")[0].at - muted_at < 1.2
        await caller.until("idle")
        caller.muted = False
        await caller.ask("and now?")
    assert turns(caller) == ["can you hear me?", "and now?"]


@virtual
async def test_the_recogniser_gets_the_run_up_and_every_sample_once():
    speech = np.concatenate([tones.speak(word, 16000) for word in ("one", "two")])
    soft_start = np.linspace(0.0001, 0.001, 4800, dtype=np.float32)
    gap = np.linspace(-0.001, -0.0001, 4000, dtype=np.float32)
    spoken = np.concatenate([soft_start, speech, gap, speech])
    async with simulate(AGENT, recogniser=(recogniser := FakeRecogniser())) as caller:
        await asyncio.sleep(1)
        await caller.play(spoken)
        await caller.until("idle")
    assert np.array_equal(np.trim_zeros(recogniser.audio[0]), np.trim_zeros(spoken))


@every_pipeline
@virtual
async def test_interruptions_at_every_stage_never_wedge_the_agent(pipeline):
    model, synthesiser = FakeChatModel(["Here it is."]), FakeSynthesiser(delay=0.2)
    async with simulate(AGENT, chat_model=model, synthesiser=synthesiser, pipeline=pipeline) as caller:
        for step in range(24):
            await caller.say("stop.")
            await asyncio.sleep(0.1 * step)
        for _ in range(20):
            caller.type("again")
            await asyncio.sleep(0.03)
        await caller.until("idle")
        assert await caller.ask("still there?") == "Here it is."


@virtual
async def test_the_agent_murmurs_sparingly_in_a_long_turn_and_keeps_it_out_of_the_history():
    async with simulate(Agent("Be brief.", backchannels=True)) as caller:
        await caller.say("well um")
        await asyncio.sleep(0.9)
        assert not caller.events("murmured")
        for _ in range(7):
            await caller.say("we walked along beach after beach and")
            await asyncio.sleep(0.9)
        await caller.ask("what should we do next?")
    murmurs = [event.text for event in caller.events("murmured")]
    assert len(murmurs) == 2
    assert caller.heard == " ".join([*murmurs, "Very well."])
    assert replies(caller) == ["Very well."]
    assert len(turns(caller)) == len(caller.events("turn_timing")) == 1


@virtual
async def test_the_agent_does_not_murmur_unless_asked_to():
    async with simulate(AGENT) as caller:
        for _ in range(7):
            await caller.say("we walked along beach after beach and")
            await asyncio.sleep(0.9)
    assert caller.heard == ""
    assert set(states(caller)) == {"caller", "pause"}

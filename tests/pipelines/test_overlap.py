import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest
from scenarios import AGENT, ALL_PIPELINES, STORY, loudest, replies, states, turns, virtual

from voice_server import Agent
from voice_server.floor.floor import replay
from voice_server.testing import FakeChatModel, FakeRecogniser, FakeSynthesiser, simulate, tones

every_pipeline = pytest.mark.parametrize("pipeline", ALL_PIPELINES)


@asynccontextmanager
async def listening_to(story=STORY, seconds=2.0, **options):
    """A caller who has heard the first `seconds` of a long reply."""
    model = options.pop("chat_model", FakeChatModel([story, "All right."]))
    async with simulate(AGENT, chat_model=model, **options) as caller:
        await caller.say("tell me everything.")
        await caller.until("agent")
        await asyncio.sleep(seconds)
        yield caller


@every_pipeline
@virtual
async def test_an_interruption_leaves_exactly_the_heard_words_in_the_next_prompt(pipeline):
    model = FakeChatModel([STORY, "All right."])
    async with listening_to(chat_model=model, pipeline=pipeline) as caller:
        await caller.say("wait which river?")
        await caller.until("idle")
    *_, remembered, question = (message["content"] for message in model.prompts[-1])
    assert question == "wait which river?"
    assert STORY.startswith(remembered) and 6 <= len(remembered.split()) <= 8
    audible = caller.heard.removesuffix(" All right.").split()
    assert remembered.split() in (audible, audible[:-1])  # half a word was not heard


@every_pipeline
@virtual
async def test_typing_interrupts_and_keeps_the_heard_words(pipeline):
    model = FakeChatModel([STORY, "All right."])
    async with listening_to(seconds=1.22, chat_model=model, pipeline=pipeline) as caller:
        caller.type("Enough.")
        await caller.until("idle")
    assert [message["content"] for message in model.prompts[-1][-2:]] == [
        "The train leaves early.",
        "Enough.",
    ]


@pytest.mark.parametrize(("pipeline", "seconds"), [("cascade", 0.15), ("streaming", 0.15), ("duplex", 0.6)])
@virtual
async def test_the_agent_falls_silent_although_much_audio_is_queued(pipeline, seconds):
    async with listening_to(STORY * 3, pipeline=pipeline) as caller:
        began = caller.now
        await caller.say("please listen to me for a moment")
        assert loudest(caller, began + seconds, caller.now) == 0


@every_pipeline
@virtual
async def test_audio_from_a_slow_synthesiser_never_plays_after_its_reply_was_cancelled(pipeline):
    model, synthesiser = FakeChatModel(["Stale words.", "Fresh words."]), FakeSynthesiser(delay=2)
    async with simulate(AGENT, chat_model=model, synthesiser=synthesiser, pipeline=pipeline) as caller:
        caller.type("first")
        await asyncio.sleep(1)
        model.replies = ["Fresh words."]
        await caller.ask("second")
    assert "Stale words." in synthesiser.texts
    assert caller.heard == "Fresh words."
    assert replies(caller) == ["Fresh words."]


@virtual
async def test_the_agent_ducks_at_once_and_long_before_any_words_are_known():
    async with listening_to(recogniser=FakeRecogniser(delay=1)) as caller:
        began = caller.now
        await caller.say("listen to me")
        assert 0 < loudest(caller, began + 0.14, began + 0.45) < loudest(caller, began - 1, began) / 5
        assert loudest(caller, began + 0.56, caller.now) == 0


@pytest.mark.parametrize("word", ["mm-hm", "Okay.", "Right", "uh-huh", "yeah"])
@virtual
async def test_a_backchannel_neither_stops_the_agent_nor_is_answered_later(word):
    async with listening_to() as caller:
        await caller.say(word, word_seconds=0.25)
        await caller.until("idle")
        await asyncio.sleep(3)
    assert caller.heard == STORY
    assert turns(caller) == ["tell me everything."]
    assert [(e.state, e.reason) for e in caller.events("floor")[-3:-1]] == [
        ("ducked", "speech"),
        ("agent", "backchannel"),
    ]


@virtual
async def test_a_backchannel_across_the_end_of_a_statement_is_not_answered():
    async with listening_to("That is all settled now.", seconds=1.3) as caller:
        await caller.say("okay", word_seconds=0.5)
        await asyncio.sleep(3)
    assert turns(caller) == ["tell me everything."]


@pytest.mark.parametrize("words", ["stop", "Wait!", "No.", "Tuesday", "yeah but"])
@virtual
async def test_a_lone_objection_or_any_real_word_makes_the_agent_yield(words):
    async with listening_to() as caller:
        await caller.say(words)
        await caller.until("idle")
    assert turns(caller)[-1] == words
    assert replies(caller)[-1] == "All right."


@virtual
async def test_yeah_is_an_answer_after_a_question():
    async with listening_to(f"Shall I book it for you? {STORY}", seconds=1.9) as caller:
        await caller.say("yeah")
        await caller.until("idle")
    assert turns(caller)[-1] == "yeah"


@virtual
async def test_after_a_wordless_burst_the_reply_resumes_from_a_natural_boundary():
    async with listening_to() as caller:
        await caller.cough(0.55)
        ended = caller.now
        await caller.until("agent")
        assert caller.now - ended < 0.5
        await caller.until("idle")
    assert "held" in states(caller)
    assert replies(caller) == [STORY]
    assert [word for word in STORY.split() if word not in caller.heard.split()] == []


@virtual
async def test_after_a_long_hold_the_phrase_is_said_again():
    async with listening_to(seconds=1.6, recogniser=FakeRecogniser(delay=1.5)) as caller:
        await caller.cough(0.3)
        await caller.until("idle")
    assert caller.heard.count("It follows") == 2
    assert replies(caller) == [STORY]


@virtual
async def test_recurring_noise_does_not_keep_the_reply_from_finishing():
    async with listening_to() as caller:
        for _ in range(16):
            await caller.cough(0.4)
            await asyncio.sleep(0.6)
    assert replies(caller) == [STORY]


@pytest.mark.parametrize("delay", [0.1, 0.25, 0.4])
@virtual
async def test_echo_that_is_not_cancelled_is_known_by_its_words(delay):
    async with simulate(AGENT, chat_model=FakeChatModel([STORY]), echo_cancellation=False) as caller:
        caller.echo = (10 ** (-15 / 20), delay)
        await caller.ask("tell me everything.")
        await asyncio.sleep(3)
    assert "echo" in [event.intent for event in caller.events("transcript")]
    assert turns(caller) == ["tell me everything."]
    assert replies(caller) == [STORY]


@virtual
async def test_a_caller_may_repeat_the_agents_last_word():
    async with listening_to("Is it debit or credit", seconds=1.6) as caller:
        await caller.ask("credit")
    assert turns(caller)[-1] == "credit"


@virtual
async def test_a_voice_far_from_the_microphone_does_not_stop_the_agent():
    async with listening_to() as caller:
        await caller.play(0.1 * tones.speak("tonight's headlines follow shortly", 16000))
        await caller.until("idle")
    assert replies(caller) == [STORY]
    assert turns(caller) == ["tell me everything."]


@every_pipeline
@virtual
async def test_steady_noise_does_not_hold_the_floor(pipeline):
    async with simulate(AGENT, pipeline=pipeline) as caller:
        caller.mix(np.random.default_rng(0).normal(0, 0.01, 30 * 16000).astype(np.float32))
        await asyncio.sleep(6)
        assert caller.floor == "idle"
        caller.mix(np.random.default_rng(1).normal(0, 0.001, 16000).astype(np.float32))
        await caller.say("hello")
        await asyncio.sleep(1)
        assert [event.revision for event in caller.events("speech_started")] == [1, 2]


@virtual
async def test_music_is_discounted_once_it_has_brought_no_words():
    beats = np.random.default_rng(0).normal(0, 0.03, 30 * 16000) * np.resize(
        np.repeat([1, 0.3], 2000), 480000
    )
    async with listening_to() as caller:
        caller.mix(beats.astype(np.float32))
        await asyncio.sleep(20)
        assert caller.floor == "idle"
    assert replies(caller) == [STORY]


@every_pipeline
@virtual
async def test_a_television_as_loud_as_the_caller_does_not_silence_the_agent_for_good(pipeline):
    async with simulate(AGENT, longest_turn=10, pipeline=pipeline) as caller:
        await caller.say("and now more news " * 12)
        assert caller.heard == "Very well."
        await caller.until("idle")


@every_pipeline
@virtual
async def test_a_protected_greeting_is_heard_whole_and_one_reply_follows(pipeline):
    agent = Agent("Be brief.", greeting=STORY, greeting_interruptible=False)
    async with simulate(agent, chat_model=FakeChatModel(["Noted."]), pipeline=pipeline) as caller:
        for words in ("stop", "hello there"):
            await asyncio.sleep(2)
            await caller.say(words)
        await caller.until("idle")
        assert caller.heard == f"{STORY} Noted."
        assert turns(caller) == ["stop hello there"]
        caller.type("more")
        await caller.until("agent")
        caller.type("no")
        await caller.until("idle")
    assert [event.cut for event in caller.events("reply_ended")] == [False, False, True, False]


@every_pipeline
@virtual
async def test_a_journal_replays_to_the_same_decisions(pipeline):
    async with listening_to(pipeline=pipeline) as caller:
        for sound in (caller.say("okay"), caller.cough(0.7), caller.say("no stop")):
            await sound
            await asyncio.sleep(1)
        await caller.until("idle")
    recorded = [(event.state, event.reason) for event in caller.events("floor")]
    assert len(recorded) > 8
    assert [(event.state, event.reason) for event in replay(caller.events())] == recorded

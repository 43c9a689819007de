"""What is done before a pause is sure, and what a pause's own sounds change."""

import asyncio

import numpy as np
import pytest
from scenarios import AGENT, STORY, turns, virtual

from voice_server import Agent
from voice_server.floor.guesses import mean_the_same
from voice_server.testing import FakeChatModel, FakeRecogniser, simulate, tones

QUESTION = "what does that cost?"


def recogniser(in_lulls, delay):
    made = FakeRecogniser(delay)
    made.in_lulls = in_lulls
    return made


def hiss(seconds, level):
    return np.random.default_rng(0).normal(0, level, round(seconds * 16000)).astype(np.float32)


def wait_of(caller):
    return caller.events("turn_ended")[-1].at - caller.events("speech_paused")[-1].since


@pytest.mark.parametrize(("in_lulls", "delay"), [("flush", 0.1), ("flush", 0.01), ("partial", 0.0)])
@virtual
async def test_a_pass_in_the_lull_brings_the_reply_sooner_with_one_request(in_lulls, delay):
    ready = []
    for kind in (None, in_lulls):
        model = FakeChatModel(delay=0.6)
        async with simulate(AGENT, chat_model=model, recogniser=recogniser(kind, delay)) as caller:
            assert await caller.ask(QUESTION) == "Very well."
        assert (turns(caller), len(model.prompts)) == ([QUESTION], 1)
        ready += [span.at for span in caller.events("span") if span.stage == "first_audio"]
    assert ready[1] < ready[0] - 0.015


@pytest.mark.parametrize("quiet", [0.04, 0.06, 0.2])
@pytest.mark.parametrize("delay", [0.01, 0.1])
@virtual
async def test_words_after_a_lull_are_heard_and_answered(quiet, delay):
    model = FakeChatModel()
    async with simulate(AGENT, chat_model=model, recogniser=recogniser("flush", delay)) as caller:
        await caller.say(QUESTION)
        await asyncio.sleep(quiet)
        assert await caller.ask("roughly?") == "Very well."
    assert turns(caller) == [model.prompts[-1][-1]["content"]] == [f"{QUESTION} roughly?"]


@virtual
async def test_a_pass_that_fails_in_the_lull_gets_an_apology():
    failing = recogniser("flush", 0.1)
    failing.failures.append(OSError("down"))
    async with simulate(AGENT, recogniser=failing) as caller:
        assert "Sorry" in await caller.ask(QUESTION)
        assert await caller.ask(QUESTION) == "Very well."


@virtual
async def test_a_guess_outlives_a_sound_that_brings_no_words():
    async with simulate(AGENT, chat_model=(model := FakeChatModel())) as caller:
        await caller.say(QUESTION)
        await asyncio.sleep(0.25)
        await caller.cough(0.1)
        await caller.until("idle")
    assert len(caller.events("speech_paused")) == 2
    assert (caller.heard, len(model.prompts)) == ("Very well.", 1)


@virtual
async def test_a_guess_is_stopped_soon_when_the_caller_goes_on():
    async with simulate(AGENT, chat_model=FakeChatModel(delay=3)) as caller:
        await caller.say(QUESTION)
        await asyncio.sleep(0.25)
        await caller.say("and how long does it take")
        (stopped,) = caller.events("generated")
    assert stopped.seconds < 0.5


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Yes, please", "yes, please.", True),
        ("Don't. Cancel it.", "Don't cancel it.", False),
        ("Tomorrow.", "Tomorrow?", False),
        ("Send 1.5 dollars.", "Send 15 dollars.", False),
        ("Send $5.", "Send £5.", False),
        ("I can.", "I can't.", False),
        ("Cancel it.", "Cancel it later.", False),
    ],
)
def test_only_case_and_the_last_stop_may_differ_between_a_guess_and_its_turn(one, other, same):
    assert mean_the_same(one, other) == same


async def wait_with(afterwards=(), bed=()):
    """How long the question's turn stays open, with a sound that begins 0.2 s into its pause."""
    async with simulate(AGENT) as caller:
        caller.mix(np.array(bed, np.float32))
        await asyncio.sleep(2)
        await caller.say(QUESTION)
        caller.mix(np.array(afterwards, np.float32), delay=0.2)
        await caller.until("idle")
    return wait_of(caller)


@virtual
async def test_a_breath_in_the_pause_keeps_the_turn_open():
    assert await wait_with() < 0.8 < await wait_with(hiss(0.4, 0.002)) < 1.0


@virtual
async def test_a_rustle_that_goes_on_delays_the_answer_only_so_long():
    assert await wait_with(hiss(4, 0.002)) == pytest.approx(await wait_with() + 0.6, abs=0.01)


@virtual
async def test_the_lines_own_clatter_is_no_breath():
    clatter = np.tile(np.concatenate([hiss(0.1, 0.002), hiss(0.1, 0.0002)]), 40)
    assert await wait_with(bed=clatter) == pytest.approx(await wait_with(), abs=0.01)


@virtual
async def test_on_a_line_too_noisy_for_a_breath_to_be_heard_the_wait_is_longer():
    waits = []
    for level in (0.0002, 0.004):
        async with simulate(AGENT) as caller:
            caller.mix(hiss(10, level))
            await asyncio.sleep(2)
            await caller.play(0.4 * tones.speak(QUESTION, 16000))
            await caller.until("idle")
        waits.append(wait_of(caller))
    assert waits[1] > waits[0] + 0.15


def with_lulls(words):
    """Speech whose every word is followed by a lull that is too short for a pause."""
    return np.concatenate([np.pad(tones.speak(word, 16000), (0, 400)) for word in words.split()])


@pytest.mark.parametrize("in_lulls", ["flush", "partial"])
@virtual
async def test_no_lull_stops_the_pass_that_ends_an_overlong_turn(in_lulls):
    async with simulate(AGENT, recogniser=recogniser(in_lulls, 0.35), longest_turn=5) as caller:
        await caller.play(with_lulls("on and " * 12))
        assert caller.events("turn_ended")
        await caller.until("idle")


@virtual
async def test_no_lull_stops_the_pass_that_judges_an_interruption():
    agent = Agent("Be brief.", greeting=STORY)
    async with simulate(agent, recogniser=recogniser("flush", 0.35)) as caller:
        await asyncio.sleep(2)
        await caller.play(with_lulls("sorry could you tell me something else first please"))
    assert caller.events("reply_ended")[0].at < 2 + 1.5


@virtual
async def test_a_word_that_ends_while_it_is_first_read_pauses_the_agent_and_is_then_answered():
    agent = Agent("Be brief.", greeting=STORY)
    async with simulate(agent, recogniser=recogniser("flush", 0.25)) as caller:
        await asyncio.sleep(2)
        assert (await caller.ask("stop")).endswith("Very well.")
    paused, suspected, final = caller.events("speech_paused", "interruption_suspected", "transcript")
    assert paused.at < suspected.at < paused.at + 0.1
    assert (final.text, final.final) == ("stop", True)


@pytest.mark.parametrize("delay", [0.5, 0.7])
@pytest.mark.parametrize("quiet", [0.15, 0.3, 0.4])
@virtual
async def test_a_late_verdict_on_a_backchannel_does_not_resume_the_agent_over_what_follows(delay, quiet):
    agent = Agent("Be brief.", greeting=STORY)
    async with simulate(agent, recogniser=recogniser("flush", delay)) as caller:
        await asyncio.sleep(2)
        await caller.say("yeah")
        await asyncio.sleep(quiet)
        await caller.say("but wait a moment please now")
        assert "agent" not in [event.state for event in caller.events("floor") if event.at > 2]


@virtual
async def test_half_of_a_known_secret_is_not_journalled_from_a_lull():
    async with simulate(AGENT, recogniser=recogniser("flush", 0.01)) as caller:
        await asyncio.sleep(0.1)
        caller._call._dictation.keep_secret("471")
        await caller.play(with_lulls("4 7"))
        assert not caller.events("transcript")

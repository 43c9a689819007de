"""The example, and the floor that it is written on."""

import asyncio

import interpreter
import numpy as np
import pytest
from scenarios import virtual
from speech import corpus_clips, spoken, words

from voice_server import Agent
from voice_server.audio.frames import silence
from voice_server.testing import FakeChatModel, live, simulate

WORDS = [f"{a}o{b}a" for a in "bcdfghjklmnpqrstvwxz" for b in "bcdfghjklmnpqrstvwxz"]
SPEECH = " ".join(WORDS)  # two minutes, with no pause


@virtual
async def test_it_starts_early_says_each_word_once_and_does_not_fall_behind():
    async with simulate(interpreter.agent) as caller:
        began = caller.now
        await caller.say(SPEECH)
        await asyncio.sleep(8)
    heard = [(event.at, word) for event in caller.events("words_heard") for word in event.text.split()]
    lags = [at - began - 0.3 * WORDS.index(word) for at, word in heard]
    assert [word for _, word in heard] == SPEECH.split()
    assert (
        caller.events("reply_started")[0].at - began < 4 and np.mean(lags[-100:]) <= np.mean(lags[:100]) + 1
    )
    assert not any(event.cut for event in caller.events("reply_ended"))


@virtual
async def test_another_target_goes_through_the_chat_model_and_a_wordier_one_is_said_faster(monkeypatch):
    monkeypatch.setattr(interpreter, "TARGET", "de")
    model = FakeChatModel(["eins zwei drei vier fünf sechs sieben acht neun zehn elf"])
    async with simulate(interpreter.agent, chat_model=model) as caller:
        await caller.say(SPEECH)
        behind = len(caller.events("turn_ended")) - len(caller.events("reply_ended"))
    assert (
        behind <= 3
        and "code de" in model.prompts[0][0]["content"]
        and "eins" in model.prompts[1][0]["content"]
    )
    assert caller.heard.startswith("eins zwei drei")


@virtual
async def test_a_policy_that_fails_is_reported_and_the_caller_is_told(caplog):
    async def policy(floor):
        floor.say("Too fast.", speed=9)

    async with simulate(Agent("", floor_policy=policy)) as caller:
        await asyncio.sleep(10)
    assert caller.events("error")[0].source == "floor_policy" and "speed must be" in caplog.text
    assert caller.heard.startswith("Sorry")
    assert caller.events("call_ended")[0].reason == "The agent hung up."


@pytest.mark.alone
def test_on_real_models_the_language_is_detected_and_english_comes_out():
    async def talk(clips):
        async with live(interpreter.agent, llm_url="http://127.0.0.1:1/v1") as caller:
            await caller.play(np.concatenate([part for clip in clips for part in (clip, silence(8000))]))
            await asyncio.wait_for(caller.until("idle"), 60)
            return caller

    mandarin = [audio for _, audio in corpus_clips("zh")[:3]]
    caller = asyncio.run(
        talk(mandarin or [spoken("The morning train runs along the river, and over the ridge.")])
    )
    assert caller.events("language_detected")[0].language == ("zh" if mandarin else "en")
    assert len(words(caller.heard).split()) > 5

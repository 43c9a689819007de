"""The real detector, recogniser, synthesiser and echo canceller, on the virtual clock."""

import asyncio

import numpy as np
import pytest
from scenarios import AGENT, STORY, replies, turns
from speech import engine, room, spoken, words
from voice_server.models.whisper.stream import WhisperStream

from voice_server.audio.convert import Converter
from voice_server.audio.frames import Frame
from voice_server.engines.protocols import Words
from voice_server.listening.cleaning import Cleaner
from voice_server.testing import FakeChatModel, run, simulate

QUESTION = "Can you tell me about the journey?"
ECHO = 10 ** (-15 / 20)


def converse(scenario, **settings):
    engines = {
        "detector": engine("detector", settings.pop("detector", "silero")),
        "recogniser": engine("recogniser", "whisper"),
        "synthesiser": engine("synthesiser", "piper"),
    }

    async def call():
        async with simulate(
            AGENT, chat_model=FakeChatModel([STORY, "Fine."]), **engines, **settings
        ) as caller:
            caller.mix(room(30))
            await asyncio.sleep(1)
            await scenario(caller)
            await caller.until("idle")
            await asyncio.sleep(2)
        return caller

    return run(call())


def over_the_story(audio, echo=None, **settings):
    question = spoken(QUESTION)

    async def scenario(caller):
        caller.echo = echo
        await caller.play(question)
        await caller.until("agent")
        await asyncio.sleep(3)
        await caller.play(audio)

    return converse(scenario, **settings)


@pytest.mark.parametrize("delay", [0.1, 0.25, 0.4])
def test_the_agents_echo_is_cancelled(delay):
    caller = over_the_story(room(0.1), (ECHO, delay))
    assert [words(turn) for turn in turns(caller)] == [words(QUESTION)]
    assert replies(caller) == [STORY]
    assert len(caller.events("speech_started")) <= 3


def test_without_the_canceller_the_same_echo_is_heard_as_speech():
    assert len(over_the_story(room(0.1), (ECHO, 0.25), echo_cancellation=False).events("speech_started")) > 3


@pytest.mark.parametrize("echo", [None, (ECHO, 0.2)])
def test_a_real_voice_interrupts_and_is_heard_from_its_first_syllable(echo):
    caller = over_the_story(2 * spoken("Sorry, what time does it leave?"), echo)
    assert words(turns(caller)[-1]) == "sorry what time does it leave"
    assert replies(caller)[-1] == "Fine."


def test_the_agent_falls_silent_at_the_first_words_of_an_interruption():
    caller = over_the_story(spoken("Excuse me, what time does it leave?"))
    (held,) = [event for event in caller.events("floor") if event.state == "held"]
    assert held.reason == "first words"
    assert held.at - caller.events("interruption_suspected")[0].at < 0.01
    assert words(turns(caller)[-1]) == "excuse me what time does it leave"


@pytest.mark.parametrize(("echo", "pauses"), [(None, True), ((ECHO, 0.2), False)])
def test_a_clear_voice_with_no_word_yet_pauses_the_agent_unless_the_line_has_an_echo(
    echo, pauses, monkeypatch
):
    flush = WhisperStream.flush

    async def deaf_at_first(stream):
        return await flush(stream) if sum(map(len, stream._pieces)) > 16000 else Words("")

    monkeypatch.setattr(WhisperStream, "flush", deaf_at_first)
    caller = over_the_story(spoken("Hang on, what time does it leave?"), echo)
    assert bool(caller.events("interruption_suspected")) is pauses
    assert words(turns(caller)[-1]).endswith("what time does it leave")


@pytest.mark.parametrize("sound", ["Okay.", "burst"])
def test_the_agent_talks_through_a_backchannel_and_a_noise(sound):
    caller = over_the_story(room(0.3, 0.1) if sound == "burst" else spoken(sound))
    assert (len(turns(caller)), replies(caller)) == (1, [STORY])
    assert not caller.events("interruption_suspected")


@pytest.mark.parametrize("detector", ["silero", "webrtc"])
@pytest.mark.parametrize("rate", [8000, 16000])
def test_a_lone_yes_is_a_turn_on_a_narrow_line_too(rate, detector):
    audio = Converter(16000).convert(spoken("Yes.", rate), rate)
    caller = converse(lambda caller: caller.play(audio), detector=detector, noise_suppression=rate == 16000)
    (heard,) = map(words, turns(caller))
    # At 8 kHz most of the "s" is gone, and which word Whisper writes turns on where the frames fall.
    assert heard == "yes" if rate == 16000 else len(heard.split()) == 1


@pytest.mark.slow
def test_the_size_of_incoming_frames_changes_no_event():
    audio, found = np.concatenate([room(1), spoken(QUESTION), room(0.5)]), []
    for sizes in ([160], [320, 0], [960], [4000], [37, 501]):

        async def scenario(caller, sizes=sizes):
            caller.muted, start = True, 0
            while start < len(audio):
                for size in sizes:
                    await asyncio.sleep(size / 16000)
                    caller._call.push_audio(audio[start : start + size])
                    start += size

        events = converse(scenario).events("speech_started", "speech_paused")
        found.append([events[0].since, events[-1].since])
    assert np.ptp(found, axis=0).max() < 0.05


def test_noise_suppression_lowers_steady_noise():
    cleaner, noise = Cleaner(cancel_echo=False, suppress_noise=True), room(4, 0.02)
    cleaned = np.concatenate([cleaner.clean(Frame(piece, 0.0)) for piece in np.split(noise, 250)])
    assert np.std(cleaned[-16000:]) < np.std(noise) / 2

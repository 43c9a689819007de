"""Engines that never stop, trickle or hang, on the virtual clock."""

import asyncio
from itertools import count

import numpy as np
import pytest
from scenarios import AGENT, ALL_PIPELINES, replies, virtual
from scripted_models import RATE, ScriptedLive, ScriptedRealtime, encoded
from voice_server.pipelines.audio_models import reply_limits

from voice_server import Agent
from voice_server.engines.fallback import ChatModelPair
from voice_server.engines.limits import LONGEST_REPLY, SLICE, limited_text
from voice_server.engines.protocols import Speech, ToolCall
from voice_server.engines.streaming_synthesis import StreamingSynthesiser, Voiced
from voice_server.testing import FakeChatModel, FakeSynthesiser, simulate, tones

TIMEOUT = 2


class Endless(FakeChatModel):
    """Answers "go" with `first`, and then with `piece` for ever. With no `pause` it never awaits."""

    def __init__(self, piece, pause=0, first=""):
        super().__init__()
        self.piece, self.pause, self.first, self.streams = piece, pause, first, 0

    async def reply(self, messages):
        if "go" not in messages[-1]["content"].split()[-1]:
            yield "Very well."
            return
        self.streams += 1
        try:
            yield self.first
            while True:
                if self.pause:
                    await asyncio.sleep(self.pause)
                yield self.piece
        finally:
            self.streams -= 1


async def until_ended(caller, at_most):
    caller.type("go")
    async with asyncio.timeout(at_most):
        while not caller.events("reply_ended"):
            await asyncio.sleep(0.5)


def wait_for_a_word(caller):
    return caller.events("reply_started")[0].at - caller.events("turn_ended")[0].at


@pytest.mark.parametrize(
    ("piece", "pause", "first"),
    [
        pytest.param("", 1000, "", id="hang"),
        pytest.param("", 0, "", id="empty pieces"),
        pytest.param(" ", 0, "", id="whitespace"),
        pytest.param(" " * 10**7, 0, "", id="one giant piece"),
        pytest.param("hmm " * 20, 0, "<think>", id="thinking"),
        pytest.param("hmm hmm ", 0.1, "Well now. <think>", id="thinking after a word"),
        pytest.param(" ", 0.5, "Well now. ", id="whitespace after a word"),
        pytest.param(None, 0.5, "", id="a slow call"),
        pytest.param(None, 0, "", id="a call that floods"),
        pytest.param(ToolCall("f", "{}"), 0, "", id="calls"),
        pytest.param("so ", 0.7, "", id="trickle"),
    ],
)
@pytest.mark.parametrize("pipeline", ["cascade", "duplex"])
@virtual
async def test_a_reply_that_goes_nowhere_gets_a_word_in_time_and_ends(pipeline, piece, pause, first):
    model = Endless(piece, pause, first)
    async with simulate(
        AGENT, chat_model=model, pipeline=pipeline, llm_timeout=TIMEOUT, apology="Sorry."
    ) as caller:
        await until_ended(caller, 25)
        assert caller.heard.endswith("Sorry.") and not model.streams
        assert wait_for_a_word(caller) <= TIMEOUT + 0.05
        assert await caller.ask("hello?") == "Very well."


@virtual
async def test_a_late_failure_leaves_the_second_try_only_what_is_left():
    model = FakeChatModel(delay=1.5, failures=[RuntimeError("broken")])
    async with simulate(AGENT, chat_model=model, llm_timeout=TIMEOUT, apology="Sorry.") as caller:
        await until_ended(caller, 5)
    assert len(model.prompts) == 2 and caller.heard == "Sorry."


@pytest.mark.parametrize("is_function", [False, True])
@virtual
async def test_endless_words_are_cut_and_voiced_only_as_they_are_needed(is_function, caplog):
    async def llm(messages, ctx):
        while True:
            yield "and more. " * 10

    agent, voice = Agent("", llm=llm) if is_function else AGENT, FakeSynthesiser()
    async with simulate(agent, chat_model=Endless("and more. "), synthesiser=voice) as caller:
        caller.type("go")
        await asyncio.sleep(5)
        assert len(voice.texts) < 20 and "cut off" in caplog.text
        await caller.say("stop now I have something else to ask you about today.")
    assert LONGEST_REPLY - SLICE < len(caller.events("reply_ended")[0].unheard) < LONGEST_REPLY + SLICE


@pytest.mark.parametrize("piece", ["", " ", "word " * 10_000], ids=["empty", "blank", "giant"])
@virtual
async def test_a_stream_that_never_waits_gives_the_loop_its_turns(piece):
    async def note_turns():
        for _ in count():
            turns.append(read)
            await asyncio.sleep(0)

    turns, read = [], 0
    noting = asyncio.create_task(note_turns())
    pieces = limited_text(Endless(piece).reply([{"content": "go"}]), 200, 30)
    for _ in range(100):
        read += max(len(await anext(pieces)), 1)
    noting.cancel()
    await pieces.aclose()
    assert len(turns) >= 10 and max(np.diff(turns)) <= 2 * SLICE


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_the_fallback_answers_for_a_model_that_floods(pipeline):
    pair = ChatModelPair(Endless(" " * 100), FakeChatModel(["Second."]), 5)
    async with simulate(AGENT, chat_model=pair, pipeline=pipeline) as caller:
        await until_ended(caller, 5)
    assert replies(caller) == ["Second."]


class EndlessVoice(FakeSynthesiser):
    def __init__(self, part, pause):
        super().__init__()
        self.part, self.pause = part, pause

    async def speak(self, text, voice):
        while "Sorry" not in text:
            if self.pause:
                await asyncio.sleep(self.pause)
            yield self.part
        yield Speech(tones.speak(text, RATE), RATE)


class EndlessStream(EndlessVoice, StreamingSynthesiser):
    """It is its own connection and stream."""

    def connect(self, *_):
        return self

    stream = write = end = close = reconnect = connect

    def read(self):
        return self.speak("", "")

    async def aclose(self):
        return


def audio(seconds):
    return Speech(np.zeros(round(seconds * RATE), np.float32), RATE)


@pytest.mark.parametrize(
    "voice",
    [
        pytest.param(EndlessVoice(audio(0.5), 0), id="endless"),
        pytest.param(EndlessVoice(audio(3600), 0), id="giant"),
        pytest.param(EndlessVoice(audio(0.01), 2), id="trickled"),
        pytest.param(EndlessStream(audio(0.5), 0), id="endless stream"),
        pytest.param(EndlessStream(audio(0.01), 2), id="trickled stream"),
        pytest.param(EndlessStream(Voiced(0, 0), 0), id="only marks"),
        pytest.param(EndlessStream(audio(0), 0.5), id="empty chunks"),
    ],
)
@virtual
async def test_a_voice_that_never_ends_gives_up_the_floor(voice):
    async with simulate(AGENT, synthesiser=voice, apology="Sorry.") as caller:
        await until_ended(caller, 45)
    assert replies(caller)[0].endswith("Sorry.")
    assert "synthesiser" in {event.source for event in caller.events("error")}


class EndlessRealtime(ScriptedRealtime):
    async def _respond(self, metadata):
        kind, delta, pause = self.replies[0]
        self.emit("response.created", response={"id": "one", "metadata": metadata})
        while True:
            self.emit(f"response.output_{kind}.delta", response_id="one", delta=delta)
            await asyncio.sleep(pause)


@pytest.mark.parametrize(
    "stream",
    [
        ("audio", encoded(tones.speak("more", RATE)), 0.05),
        ("audio", encoded(tones.speak("more", RATE)[:480]), 1),
        ("audio_transcript", " more", 0.5),
    ],
    ids=["endless", "trickled", "only words"],
)
@virtual
async def test_an_audio_model_that_never_ends_gives_up_the_floor(stream, monkeypatch):
    monkeypatch.setattr(reply_limits, "LONGEST_SECONDS", 10)
    options = {"pipeline": "omni", "audio_model_url": "http://127.0.0.1:1/v1", "llm_timeout": TIMEOUT}
    with EndlessRealtime(stream).connected():
        async with simulate(AGENT, **options) as caller:
            await asyncio.sleep(0.5)
            await until_ended(caller, 15)
    assert wait_for_a_word(caller) <= TIMEOUT + 0.05
    assert caller.events("error")[0].source == "audio model"


@virtual
async def test_a_model_that_holds_the_floor_and_never_stops_loses_it(monkeypatch, caplog):
    monkeypatch.setattr(reply_limits, "LONGEST_SECONDS", 5)
    with ScriptedLive("more " * 100).connected():
        async with simulate(AGENT, pipeline="native", audio_model_url="http://127.0.0.1:1/v1") as caller:
            await caller.say("hello?")
            await asyncio.sleep(10)
            assert caller.events("reply_ended") and "did not end" in caplog.text

"""`Agent(thinking_sound=)` is heard while the caller waits, and is never a reply."""

import asyncio
import json
from types import SimpleNamespace

import numpy as np
import pytest
from scenarios import ALL_PIPELINES, loudest, states, virtual
from tooled import LOOK_UP, REFUND, Shop, until

from voice_server import Agent, ToolContext, TurnContext, tool
from voice_server.audio.background import LEVEL
from voice_server.audio.files import write_wav
from voice_server.audio.frames import AGENT_RATE
from voice_server.call.inputs import PlayAudio
from voice_server.speaking.thinking_sound import TASK_SECONDS
from voice_server.testing import FakeChatModel, simulate, use
from voice_server.transports.webrtc import dialler

FRAMES = 0.061  # two frames, and the one under way


@pytest.fixture
def sound(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.2, round(0.7 * AGENT_RATE))
    write_wav(path := tmp_path / "rain.wav", noise.astype(np.float32), AGENT_RATE)
    return path


def slow(sound, delay=4, **settings):
    agent = Agent("Be brief.", thinking_sound=sound)
    return simulate(agent, chat_model=FakeChatModel(delay=delay), **settings)


def sounding(caller, start=0.0, end=np.inf):
    """Return the times of the frames that have sound, but no reply."""
    return [f.at for f in caller.frames if start <= f.at < end and f.reply is None and f.samples.any()]


async def until_it_sounds(caller):
    caller.type("Well?")
    await asyncio.sleep(1.6)
    assert sounding(caller, caller.now - 0.1)


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_it_fills_a_long_wait_and_changes_nothing_else(sound, pipeline):
    callers = []
    for file in (None, sound):
        async with slow(file, pipeline=pipeline) as caller:
            assert await caller.ask("What now?") == "Very well."
            await asyncio.sleep(2)
        callers.append(caller)
    (released,), (started,) = caller.events("reply_released"), caller.events("reply_started")
    times = sounding(caller)
    assert times[0] - released.at == pytest.approx(1, abs=0.03)
    assert started.at - times[-1] == pytest.approx(0.02, abs=0.005)
    assert np.diff(times) == pytest.approx(0.02)  # longer than the file, with no break
    assert loudest(caller, times[0], times[1]) < loudest(caller, times[30], times[31]) / 5
    assert np.std([f.samples for f in caller.frames if f.at in times[20:]]) == pytest.approx(LEVEL, rel=0.1)

    without, with_it = ([f.samples for f in each.frames if f.reply] for each in callers)
    assert np.array_equal(without[1:], with_it[1:])
    assert [e.type for e in callers[0].events()] == [e.type for e in caller.events()]
    assert callers[0].history == caller.history and states(callers[0]) == states(caller)
    gaps = [each.events("turn_timing")[0].gap_ms for each in callers]
    assert gaps[0] == pytest.approx(gaps[1], abs=20)


@virtual
async def test_a_quick_turn_and_a_silent_caller_have_none(sound):
    async with slow(sound, delay=0.6) as caller:
        assert await caller.ask("Hello.") == "Very well."
        await asyncio.sleep(5)
    assert not sounding(caller)


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_it_stops_when_the_caller_makes_a_sound(sound, pipeline):
    async with slow(sound, pipeline=pipeline) as caller:
        await until_it_sounds(caller)
        await caller.say("Wait, there is one more thing")
    assert not sounding(caller, caller.events("speech_started")[0].at + FRAMES)


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ({"type": "start_turn"}, {"type": "drop_turn"}),
        ({"type": "hold", "on": True}, {"type": "hold", "on": False}),
    ],
)
@virtual
async def test_it_waits_while_the_button_is_down_or_the_line_is_away(sound, begin, end):
    async with slow(sound, delay=8) as caller:
        await until_it_sounds(caller)
        caller.send(**begin)
        began = caller.now
        await asyncio.sleep(2)
        caller.send(**end)
        await asyncio.sleep(2)
    assert sounding(caller, began + FRAMES)[0] == pytest.approx(began + 3, abs=0.03)


@virtual
async def test_it_gives_way_to_other_sound_and_comes_back(sound):
    ringing = np.full(AGENT_RATE // 2, 0.25, np.float32)
    async with slow(sound) as caller:
        await until_it_sounds(caller)
        caller._call.send(PlayAudio(ringing))
        began = caller.now
        await asyncio.sleep(1)
    assert sum(np.all(frame.samples == 0.25) for frame in caller.frames) == 24  # the first has its fade
    assert sounding(caller, began + 0.8)


@virtual
async def test_a_phones_backlog_of_it_is_cleared_before_the_reply(sound):
    async with slow(sound) as caller:
        cleared = []
        caller._call.line.playout.clear_far_buffer = lambda: cleared.append(caller.now)
        caller.type("Well?")
        started = await until(caller, "reply_started")
        await asyncio.sleep(0.3)
        assert cleared == [started.at]


@virtual
async def test_it_plays_while_a_task_works_and_not_after(sound):
    async with Shop(seconds=6, thinking_sound=sound).call(LOOK_UP) as caller:
        await caller.ask("Check the order status.")
        await caller.wait()
        await asyncio.sleep(3)
    began, *_, done = (event.at for event in caller.events("task"))
    assert sounding(caller, began + 4, done) and not sounding(caller, done + 0.4)


@virtual
async def test_a_long_task_is_not_hummed_through_even_after_later_turns(sound):
    async with Shop(seconds=100, thinking_sound=sound, idle_timeout=None).call(LOOK_UP) as caller:
        await caller.ask("Check the order status.")
        await asyncio.sleep(TASK_SECONDS + 5)
        await caller.ask("Thank you.")
        await asyncio.sleep(10)
    end = caller.events("task")[0].at + TASK_SECONDS
    assert sounding(caller, end - 5, end) and not sounding(caller, end + 0.4)


@virtual
async def test_it_is_silent_while_consent_is_awaited_and_plays_after(sound):
    async with Shop(thinking_sound=sound).call(REFUND) as caller:
        await caller.ask("Refund my order.")
        asked = await until(caller, "approval_requested")
        await asyncio.sleep(10)
        assert not sounding(caller, asked.at + 0.4)
        await caller.ask("Yes.")
        await asyncio.sleep(5)
        assert sounding(caller, caller.now - 1)


@virtual
async def test_it_is_silent_while_an_answer_is_awaited_and_plays_after(sound):
    @tool(read_only=True)
    async def book(ctx: ToolContext) -> str:
        """Book a table."""
        day = await ctx.ask("Which day?")
        await asyncio.sleep(10)
        return f"Booked for {day}"

    async with Shop(tools=[book], thinking_sound=sound).call(use("book")) as caller:
        await caller.ask("Book a table.")
        asked = await until(caller, "question_asked")
        await asyncio.sleep(10)
        assert not sounding(caller, asked.at + 0.4)
        await caller.ask("Friday.")
        await asyncio.sleep(5)
        assert sounding(caller, caller.now - 1)


@pytest.mark.parametrize("gains_it", [True, False])
@virtual
async def test_it_is_the_active_agents(sound, gains_it):
    second = Agent("Be kind.", greeting="Sales here.", thinking_sound=sound if gains_it else None)

    async def on_turn(text: str, ctx: TurnContext):
        if "sales" in text:
            await ctx.call.hand_over(second)
            return ""
        return None

    first = Agent("Be brief.", on_turn=on_turn, thinking_sound=None if gains_it else sound)
    async with simulate(first, chat_model=FakeChatModel(delay=3)) as caller:
        await caller.ask("Hello.")
        assert bool(sounding(caller)) is not gains_it
        await caller.ask("Give me sales please.")
        handed_over = await until(caller, "handed_over")
        await caller.ask("What now?")
    assert bool(sounding(caller, handed_over.at + FRAMES)) is gains_it


@virtual
async def test_a_file_that_cannot_be_decoded_is_reported_once_and_ahead_of_need(sound, caplog):
    sound.write_text("This is no audio.")
    async with slow(sound, delay=2) as caller:
        assert [error.source for error in caller.events("error")] == ["thinking sound"]
        assert [await caller.ask("Hello.") for _ in range(2)] == ["Very well."] * 2
    assert len(caller.events("error")) == 1 == caplog.text.count("rain.wav is not an audio file")


@pytest.mark.parametrize("cancelled", [True, False])
@virtual
async def test_the_canceller_keeps_even_its_whole_echo_from_opening_a_turn(sound, cancelled):
    note = 0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * AGENT_RATE) / AGENT_RATE)
    write_wav(sound, note.astype(np.float32), AGENT_RATE)
    async with slow(sound, delay=4.9, echo_cancellation=cancelled) as caller:
        caller.echo = (1.0, 0.25)  # and the fake detector takes any sound for speech
        caller.type("Well?")
        await asyncio.sleep(4.8)
        assert sounding(caller) and bool(caller.events("speech_started")) is not cancelled


@virtual
async def test_a_dialler_measures_the_gap_to_the_reply(sound, monkeypatch):
    async with slow(sound) as caller:
        await caller.ask("What now?")
    line, (started,) = dialler.Line(), caller.events("reply_started")
    line.heard = caller.frames
    monkeypatch.setattr(dialler, "time", SimpleNamespace(perf_counter=lambda: started.at))
    line.on_message(json.dumps({"type": "reply_started"}))
    assert line.audible()[0] < started.at - 2
    assert line.first_word(0) == pytest.approx(started.at, abs=0.021)

"""The sound of a turn, as `ctx.audio` gives it."""

import asyncio

import numpy as np
import pytest
from scenarios import virtual

from voice_server import Agent, ToolContext, tool
from voice_server.audio.frames import CALLER_RATE
from voice_server.details import ask_code
from voice_server.listening import turn_recording
from voice_server.testing import FakeReasoner, simulate, tones, use


def listening(**fields):
    heard = []

    async def on_turn(text, ctx):
        heard.append(ctx.audio)

    return Agent("Be brief.", on_turn=on_turn, **fields), heard


def words_in(audio):
    return tones.read(np.frombuffer(audio.pcm, np.int16).astype(np.float32) / 32768, audio.rate)


@pytest.mark.parametrize("turns", ["auto", "manual"])
@virtual
async def test_it_has_the_whole_turn_with_its_pauses_and_no_long_tail(turns):
    agent, heard = listening(silence_timeout=4, turns=turns)
    async with simulate(agent) as caller:
        await asyncio.sleep(2)
        if turns == "manual":
            caller.send(type="start_turn")
        began = caller.now
        await caller.say("I went home.")
        await asyncio.sleep(3)
        await caller.say("Then I slept.")
        spoken = caller.now - began
        await asyncio.sleep(3)
        caller.send(type="end_turn")
        await caller.until("idle")
        await caller.ask("thanks", typed=True)
    audio, typed = heard
    assert (words_in(audio), audio.rate, typed) == ("I went home. Then I slept.", CALLER_RATE, None)
    assert spoken + 0.4 < audio.seconds < spoken + 0.8


@virtual
async def test_a_reopened_turn_has_both_parts_as_far_apart_as_they_were():
    agent, heard = listening()
    async with simulate(agent) as caller:
        await asyncio.sleep(1)
        began = caller.now
        await caller.say("where is my order?")
        await caller.until("agent")
        await caller.say("the red one.")
        spoken = caller.now - began
        await caller.until("idle")
        await caller.ask("thank you.")
    assert [*map(words_in, heard)] == ["where is my order?", "where is my order? the red one.", "thank you."]
    assert spoken + 0.4 < heard[1].seconds < spoken + 0.8


@virtual
async def test_a_turn_with_a_secret_has_none():
    @tool(final=True)
    async def unlock(ctx: ToolContext) -> str:
        """Unlock."""
        await ask_code(ctx, "Your PIN?", length=4, secret=True)
        return "Unlocked."

    agent, heard = listening(tools=[unlock])
    async with simulate(agent, reasoner=FakeReasoner([use("unlock")])) as caller:
        for words in ("unlock it.", "1 2 3 4", "it was 1 2 3 4 as I said.", "thank you."):
            await caller.ask(words)
            await caller.wait()
    assert [words_in(audio) for audio in heard if audio] == ["unlock it.", "thank you."]


@virtual
async def test_only_the_start_of_a_very_long_turn_is_kept(monkeypatch):
    monkeypatch.setattr(turn_recording, "MOST_SAMPLES", 2 * CALLER_RATE)
    agent, heard = listening()
    async with simulate(agent) as caller:
        await caller.ask("one two " * 10)
    assert heard[0].seconds == 2 and words_in(heard[0]).startswith("one two")

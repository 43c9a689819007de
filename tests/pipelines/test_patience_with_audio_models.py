"""An agent's least wait and manual turns, where an audio model answers."""

import asyncio
import base64
from contextlib import asynccontextmanager

import numpy as np
import pytest
from scenarios import STORY, replies, turns, virtual
from scripted_models import ScriptedLive, ScriptedRealtime

from voice_server import Agent
from voice_server.testing import simulate

PATIENT, MANUAL = Agent("Be brief.", silence_timeout=4), Agent("Be brief.", turns="manual")


class Live(ScriptedLive):
    """It also notes whether it has been sent any sound."""

    has_heard = False

    def take(self, event):
        if event["type"] == "session.input_audio.append":
            self.has_heard |= bool(np.any(np.frombuffer(base64.b64decode(event["audio"]), np.int16) > 100))
        super().take(event)


@asynccontextmanager
async def calling(agent, model):
    pipeline = "native" if isinstance(model, ScriptedLive) else "omni"
    with model.connected():
        async with simulate(agent, pipeline=pipeline, audio_model_url="http://127.0.0.1:1") as caller:
            await asyncio.sleep(0.5)
            yield caller
    assert not caller.events("error")


@pytest.mark.parametrize("agent", [PATIENT, MANUAL], ids=["patient", "manual"])
@pytest.mark.parametrize("pipeline", ["omni", "native"])
@virtual
async def test_only_the_answer_to_the_whole_turn_is_heard(agent, pipeline):
    model = ScriptedRealtime("Well done.") if pipeline == "omni" else Live("Too soon.", "Well done.")
    async with calling(agent, model) as caller:
        if agent is MANUAL:
            caller.send(type="start_turn")
        for words in ("I went home.", "Then I slept."):
            await caller.say(words)
            await asyncio.sleep(3)
        assert caller.heard == ""
        if agent is MANUAL:
            caller.send(type="end_turn")
        await asyncio.sleep(4)
    assert (turns(caller), replies(caller)) == (["I went home. Then I slept."], ["Well done."])
    assert caller.heard == "Well done."


@virtual
async def test_a_model_that_holds_the_floor_hears_only_presses_and_is_stopped_by_one():
    async with calling(MANUAL, model := Live(STORY, "Not wanted.")) as caller:
        await caller.say("this is private.")
        await asyncio.sleep(2)
        assert not model.has_heard
        caller.send(type="start_turn")
        await caller.say("tell me a story.")
        caller.send(type="end_turn")
        await caller.until("agent")
        await asyncio.sleep(1)
        caller.send(type="start_turn")
        assert caller.floor == "caller" and caller.events("reply_ended")[0].cut


@pytest.mark.parametrize("pause", [0, 1.9, 4])
@virtual
async def test_its_answer_to_a_dropped_turn_is_not_heard(pause):
    async with calling(MANUAL, Live("Not wanted.", "Well done.")) as caller:
        for words, last in (("forget this.", "drop_turn"), ("keep this.", "end_turn")):
            caller.send(type="start_turn")
            await caller.say(words)
            await asyncio.sleep(pause)
            caller.send(type=last)
            await asyncio.sleep(4)
    assert (turns(caller), caller.heard) == (["keep this."], "Well done.")

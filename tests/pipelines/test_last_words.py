"""What the caller says just before hanging up is in the transcript."""

import asyncio

import pytest
from scenarios import ALL_PIPELINES, STORY, virtual

from voice_server import Agent
from voice_server.testing import FakeRecogniser, simulate

WORDS = "please cancel my Friday visit"


def recording(**options):
    async def on_end(call):
        said.extend(line["content"] for line in call.transcript if line["role"] == "user")

    said = []
    return Agent("Be brief.", on_end=on_end, **options), said


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@pytest.mark.parametrize("after", [0.1, 0.3, 0.6, 3])
@virtual
async def test_words_that_a_hang_up_overtakes_are_there_once(pipeline, after):
    agent, said = recording()
    async with simulate(agent, pipeline=pipeline, recogniser=FakeRecogniser(delay=0.4)) as caller:
        await caller.say(WORDS)
        await asyncio.sleep(after)
    assert said == [WORDS]


@virtual
async def test_so_are_words_over_a_greeting_that_cannot_be_interrupted():
    agent, said = recording(greeting=STORY, greeting_interruptible=False)
    async with simulate(agent) as caller:
        await caller.until("agent")
        await caller.say(WORDS)
        await asyncio.sleep(2.5)
    assert said == [WORDS]


@virtual
async def test_so_are_text_and_keys_that_were_still_waiting():
    agent, said = recording(greeting="This call is recorded for your safety.", greeting_interruptible=False)
    async with simulate(agent) as caller:
        await caller.until("agent")
        caller.type(WORDS)
        caller.press("12")
    assert said == [WORDS, "12"]

"""A turn waits for the detectors, the router and the understanding model, so none may hold it for ever."""

import asyncio

from scenarios import AGENT, virtual
from tooled import LOOK_UP, Shop

from voice_server.testing import FakeDetector, FakeRouter, FakeUnderstanding, simulate


async def never(*_):
    await asyncio.Future()


def sources(caller):
    return {error.source for error in caller.events("error")}


@virtual
async def test_a_hung_understanding_model_gets_the_caller_an_apology():
    async with Shop().call(LOOK_UP, understanding=(model := FakeUnderstanding())) as caller:
        await caller.ask("where is my order?")
        model.read = never
        assert (await caller.ask("it is the red one.")).startswith("Sorry")
        assert sources(caller) == {"understanding"}


@virtual
async def test_a_hung_router_leaves_the_turn_to_the_reasoner():
    (router := FakeRouter()).needs_tools = never
    async with Shop().call(LOOK_UP, router=router) as caller:
        await caller.ask("where is my order?")
        assert "Tuesday" in await caller.wait()
        assert sources(caller) == {"router"}


@virtual
async def test_loudness_stands_in_for_a_hung_detector():
    (detector := FakeDetector()).score = never
    async with simulate(AGENT, detector=detector) as caller:
        await asyncio.sleep(6)
        assert await caller.ask("hello there.") == "Very well."
        assert sources(caller) == {"detector"}

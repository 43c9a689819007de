import asyncio

import pytest
from scenarios import AGENT, virtual

from benchmarks.latency.servers import scripted_model
from voice_server.engines.engines import Engines
from voice_server.testing import live, simulate


@virtual
async def test_several_stores_are_set_up_at_once():
    async def hello():
        async with simulate(AGENT) as caller:
            return await caller.ask("hello", typed=True)

    assert await asyncio.gather(*(hello() for _ in range(6))) == ["Very well."] * 6


@virtual
async def test_a_caller_stops_waiting_when_the_call_ends():
    async with simulate(AGENT) as caller:
        caller.hang_up()
        with pytest.raises(AssertionError, match="The caller hung up"):
            await caller.until("agent")
        assert caller.now < 1


@pytest.mark.alone
def test_several_live_calls_run_at_once_on_one_set_of_models():
    async def hello():
        async with live(AGENT, audio=False) as caller:
            return await caller.ask("Hello."), caller._call.active.engines

    async def three():
        return await asyncio.gather(hello(), hello(), hello())

    answers, engines = zip(*asyncio.run(three()), strict=True)
    assert all(answers) and isinstance(engines[0], Engines) and all(each is engines[0] for each in engines)


def test_a_live_call_takes_engine_options_from_the_environment(monkeypatch):
    monkeypatch.setenv("VOICE_SERVER_ENGINE_OPTIONS", '{"openai": {"temperature": 0.25}}')
    requests = []

    async def hello(url):
        async with live(AGENT, audio=False, llm_url=url) as caller:
            await caller.ask("Hello.")

    with scripted_model(0, choose_tool=requests.append) as url:
        asyncio.run(hello(url))
    assert {request.get("temperature") for request in requests} == {0.25}

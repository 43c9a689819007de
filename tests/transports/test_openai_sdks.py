"""OpenAI's own Python clients, unchanged, against the real command and models."""

import asyncio
import base64

import httpx2
import numpy as np
import pytest
from agents import function_tool, set_tracing_disabled
from agents.realtime import RealtimeAgent, RealtimeRunner
from openai_clients import RATE, encoded, live, realtime, validate
from servers import eventually, real_server
from speech import spoken, transcribed, words

from voice_server.audio.convert import Converter

pytestmark = pytest.mark.alone
set_tracing_disabled(True)
AGENT = """
from voice_server import Agent

async def on_turn(text, ctx):
    if "story" in text:
        return "The morning train runs along the river valley and climbs slowly over the long ridge. " * 5

agent = Agent("Answer in one short sentence.", on_turn=on_turn, client_instructions="replace")
"""


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    (agent := tmp_path_factory.mktemp("agent") / "agent.py").write_text(AGENT)
    with real_server(agent) as (_, url), httpx2.Client(base_url=url) as client:
        yield client


def speech(text):
    return encoded(np.pad(spoken(text, RATE), (RATE // 4, RATE // 2)))


@pytest.mark.parametrize(
    ("connect", "append"), [(realtime, "input_audio_buffer.append"), (live, "session.input_audio.append")]
)
def test_the_openai_sdk_holds_a_spoken_turn(http, connect, append):
    question = speech("What is the capital of France?")

    async def converse():
        async with connect(http) as client:
            await client.send(append, audio=question)
            await eventually(lambda: any("Paris" in event.get("delta", "")[:20] for event in client.events))
            await asyncio.sleep(0.5)
        return client.audio()

    assert "paris" in words(transcribed(Converter(16000).convert(asyncio.run(converse()), RATE)))


def test_the_agents_sdk_runs_a_function_and_barges_in(http):
    lines = [
        "What is the weather like in London?",
        "Please tell me a long story.",
        "Wait, stop, that is enough.",
    ]
    weather, story, stop = (base64.b64decode(speech(line)) for line in lines)
    cities, told, raw = [], [], []

    @function_tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "It is snowing there today."

    def spoken_so_far():
        return "".join(e["delta"] for e in raw if e["type"] == "response.output_audio_transcript.delta")

    async def follow(session):
        async for event in session:
            told.append(event)
            if event.type == "raw_model_event" and event.data.type == "raw_server_event":
                raw.append(event.data.data)

    async def converse():
        agent = RealtimeAgent(
            name="Helper", instructions="Answer in one short sentence.", tools=[get_weather]
        )
        config = {"url": f"ws{str(http.base_url)[4:]}/v1/realtime?model=gpt-realtime", "api_key": "any"}
        async with await RealtimeRunner(agent).run(model_config=config) as session:
            following = asyncio.create_task(follow(session))
            await session.send_audio(weather)
            await eventually(lambda: "today" in spoken_so_far(), 180)
            await asyncio.sleep(1)
            await session.send_audio(story)
            await eventually(lambda: "valley" in spoken_so_far())
            await session.send_audio(stop)
            await eventually(lambda: any(e["type"] == "conversation.item.truncated" for e in raw))
            await asyncio.sleep(0.5)
            following.cancel()

    asyncio.run(converse())
    validate(raw, "realtime")
    kinds = {event.type for event in told}
    assert cities == ["London"] and {"tool_end", "audio_interrupted"} <= kinds
    assert [event for event in told if event.type == "error"] == []
    assert "cancelled" in [e["response"]["status"] for e in raw if e["type"] == "response.done"]

"""Each snippet of the manual's page on hooks does what the page says."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from PIL import Image
from scenarios import STORY, turns, virtual

from voice_server import Agent, CallInfo
from voice_server.audio.files import write_wav
from voice_server.testing import FakeChatModel, simulate, tones

PAGE = (Path(__file__).parents[2] / "docs/hooks.md").read_text()
SNIPPETS = dict(re.findall(r"## ([^\n]+)\n\n```python\n(.*?)```", PAGE, re.DOTALL))


def agent_of(section):
    exec(compile(SNIPPETS[section], section, "exec"), names := {"Agent": Agent})
    return names["agent"]


@virtual
async def test_each_turn():
    async with simulate(agent_of("Each turn"), chat_model=(model := FakeChatModel())) as caller:
        assert await caller.ask("my password is swordfish.") == "Please never tell me a password."
        assert await caller.ask("sorry.") == "Very well."
    assert "swordfish" not in json.dumps(model.prompts) and turns(caller)[0] == "I asked about a password."


@virtual
async def test_each_sentence():
    model = FakeChatModel(["I guarantee it. It is cheap."])
    async with simulate(agent_of("Each sentence"), chat_model=model) as caller:
        assert await caller.ask("is it good?") == "It is good value."


@virtual
async def test_telling_the_model():
    async with simulate(agent_of("Telling the model"), chat_model=(model := FakeChatModel())) as caller:
        assert await caller.wait() == "Very well."
    assert all(words in model.prompts[-1][-1]["content"] for words in ("on Monday", "arrived safely"))


@virtual
async def test_going_on_from_an_earlier_call():
    agent, remembered = agent_of("Going on from an earlier call"), []
    for name in ("ann", "bob", "ann", None, None):
        async with simulate(agent, call=CallInfo(caller=name)) as caller:
            remembered.append(turns(caller))
            await caller.ask(f"I am {name}.", typed=True)
    assert remembered == [[], [], ["I am ann."], [], []]


@virtual
async def test_talking_to_the_page():
    async with simulate(agent_of("Talking to the page")) as caller:
        for size in ({"odd": 1}, "large"):
            caller.send_message("size", size)
        await asyncio.sleep(1)
    assert caller.messages == [("basket", {"size": "large"})] and not caller.events("error")


@virtual
async def test_watching_the_call(capsys):
    async with simulate(agent_of("Watching the call"), chat_model=FakeChatModel([STORY, "Sorry."])) as caller:
        await caller.say("tell me.")
        await caller.interrupt("stop now.")
    assert re.match(
        r"Turn 1 was answered in \d+ ms.\nThe caller cut in after: The train", capsys.readouterr().out
    )


@virtual
async def test_changing_the_agent():
    async with simulate(agent_of("Changing the agent")) as caller:
        await caller.ask("slow down please.")
        await caller.say("thank you.")
        await asyncio.sleep(1.7)
        await caller.ask("very much.")
    assert [event.text for event in caller.events("turn_ended")][1:] == ["thank you. very much."]


@virtual
async def test_handing_over():
    async with simulate(agent_of("Handing over"), chat_model=(model := FakeChatModel())) as caller:
        assert await caller.ask("my invoice is wrong.") == "Billing here. Very well."
    assert model.prompts[-1][0]["content"].startswith("You handle invoices.")


@virtual
async def test_your_own_agent_as_the_model():
    async with simulate(agent_of("Your own agent as the model")) as caller:
        assert await caller.ask("good day.") == "You said: good day."


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("chime", "typing"):
        write_wav(tmp_path / f"{name}.wav", tones.speak(name, 16_000), 16_000)
    Image.new("RGB", (8, 8)).save(tmp_path / "map.png")


@virtual
async def test_sounds_and_images(files):
    model = FakeChatModel(sees=True)
    async with simulate(agent_of("Sounds and images"), chat_model=model) as caller:
        assert await caller.ask("how do I sound now?") == "chime how do I sound now? That took two seconds."
        await caller.ask("read the map.")
    assert "data:image/jpeg" in json.dumps(model.prompts[-1])


def test_every_snippet_has_a_test():
    assert len(SNIPPETS) == PAGE.count("```python")
    assert all(f"test_{section.lower().replace(' ', '_')}" in globals() for section in SNIPPETS)

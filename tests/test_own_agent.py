"""examples/own_agent.py, with the real pydantic-ai on its own test models."""

import asyncio
import io
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from pydantic_ai import BinaryContent, ToolReturnPart
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from voice_server.testing import FakeChatModel, run, simulate

EXAMPLE = str(Path(__file__).parents[1] / "examples/own_agent.py")
GREETING = "What do you need from the shops?"
ADD_MILK = {1: DeltaToolCall("add_item", '{"item": "milk"}')}
in_each_pipeline = pytest.mark.parametrize("pipeline", ["cascade", "streaming", "duplex"])


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setenv("BRAIN_MODEL", "test")
    monkeypatch.setattr("pydantic_ai.models.ALLOW_MODEL_REQUESTS", False)
    return runpy.run_path(EXAMPLE)


class Script:
    """A model's stream for each request in turn. A number in one is a wait, and an exception is raised."""

    def __init__(self, *streams):
        self.streams, self.requests, self.instructions = streams, [], []
        self.sent = self.running = 0

    async def stream(self, messages, info):
        self.requests.append(messages)
        self.instructions.append(info.instructions)
        self.running += 1
        try:
            for piece in self.streams[len(self.requests) - 1]:
                if isinstance(piece, Exception):
                    raise piece
                if isinstance(piece, int | float):
                    await asyncio.sleep(piece)
                else:
                    self.sent += 1
                    yield piece
        finally:
            self.running -= 1

    def talk(self, request=-1):
        return [part.content for message in self.requests[request] for part in message.parts][2:]


def converse(example, script, conversation, pipeline="duplex", failures=0, **changes):
    """Have a conversation after the greeting. Without a script, the model is pydantic-ai's TestModel."""
    if script:
        example["brain"].model = FunctionModel(stream_function=script.stream)

    async def call():
        unused, problems = FakeChatModel(), []
        asyncio.get_running_loop().set_exception_handler(lambda _, problem: problems.append(problem))
        agent = replace(example["agent"], **changes)
        async with simulate(agent, pipeline=pipeline, chat_model=unused) as caller:
            assert await caller.wait() == (agent.greeting or "")
            await conversation(caller)
        assert (len(caller.events("error")), unused.prompts, problems) == (failures, [], [])
        assert asyncio.all_tasks() == {asyncio.current_task()}

    run(call())


def test_with_no_model_named_it_does_not_start(monkeypatch):
    monkeypatch.delenv("BRAIN_MODEL", raising=False)
    with pytest.raises(SystemExit, match="Set BRAIN_MODEL"):
        runpy.run_path(EXAMPLE)


def test_the_tool_works_on_each_calls_own_state(example):
    lists = []

    async def on_end(ended):
        lists.append(ended.state.items)

    async def conversation(caller):
        assert "Added" in await caller.ask("Add something.")

    for _ in range(2):
        converse(example, None, conversation, on_end=on_end, greeting=None)  # or TestModel calls no tool
    assert lists == [["a"], ["a"]]


@in_each_pipeline
def test_it_is_asked_once_a_turn_however_hesitant(example, pipeline):
    script = Script([0.3, "Good ", "idea."], [0.3, "Goodbye."])

    async def conversation(caller):
        for words in ("I think I need", "some milk and", "um"):
            await caller.say(words)
            await asyncio.sleep(0.5)
        assert await caller.ask("some eggs.") == "Good idea."
        assert await caller.ask("That is all.") == "Goodbye."

    converse(example, script, conversation, pipeline)
    assert len(script.requests) == 2
    assert script.talk() == ["I think I need some milk and um some eggs.", "Good idea.", "That is all."]


@in_each_pipeline
def test_words_are_said_as_they_come_before_and_after_the_tool(example, pipeline):
    thought = {0: DeltaThinkingPart(content="They want milk.")}
    script = Script([thought, "Let me ", "add that", ADD_MILK], [2, "Milk is ", "on the list."], ["Milk."])

    async def conversation(caller):
        await caller.say("I need milk.")
        await caller.until("agent")
        await asyncio.sleep(1.4)
        assert caller.heard.startswith(f"{GREETING} Let me add that")
        assert script.running == (pipeline != "cascade")  # which speaks only once it has the whole reply
        await caller.wait()
        assert caller.heard == f"{GREETING} Let me add that. Milk is on the list."
        await caller.ask("What have I got?")

    converse(example, script, conversation, pipeline)
    assert isinstance(script.requests[1][-1].parts[0], ToolReturnPart)
    assert script.instructions[2].count("You keep the caller's shopping list.") == 1
    assert "On the list so far: milk." in script.instructions[2]


@in_each_pipeline
def test_an_interruption_stops_the_model_and_it_is_told_only_what_was_heard(example, pipeline):
    story = [piece for number in range(100) for piece in (f"Aisle {number} has more. ", 0.5)]
    script = Script([*story, ADD_MILK], [0.3, "Of course."])

    async def conversation(caller):
        await caller.say("Tell me about the shop.")
        await asyncio.sleep(4)
        assert script.running == 1
        await caller.say("Wait, I have a different question.")
        if pipeline == "cascade":  # which knows words from a cough only once the caller has finished
            await caller.until("thinking")
        sent = script.sent
        assert script.running == (len(script.requests) - 1) and sent < 20
        assert (await caller.wait()).endswith("Of course.")
        await asyncio.sleep(3)
        assert script.sent == sent + 1
        assert script.talk() == [message["content"] for message in caller.history[1:-1]]

    converse(example, script, conversation, pipeline)
    told = " ".join(script.talk())
    assert ("Aisle 0 has more." in told, "Aisle 4" in told) == (pipeline != "cascade", False)
    assert "so far: nothing" in script.instructions[-1]


def test_hanging_up_stops_a_model_that_never_waits(example):
    flowing = asyncio.Event()

    def more():
        flowing.set()
        yield from ["More. "] * 5000

    script = Script(more())

    async def conversation(caller):
        caller.type("Tell me more.")
        await flowing.wait()

    converse(example, script, conversation)
    assert script.running == 0 and 0 < script.sent < 5000


def test_notes_and_images_reach_the_model(example):
    script = Script(["A carrot."], ["Yes."])
    Image.new("RGB", (32, 32), "orange").save(picture := io.BytesIO(), "PNG")

    async def on_message(name, data, ctx):
        ctx.note("The shop shuts at six.")

    async def conversation(caller):
        caller.send_image(picture.getvalue())
        caller.send_message("opened")
        await caller.ask("What is this?")
        await caller.ask("Are you sure?")

    converse(example, script, conversation, on_message=on_message)
    [(words, image)] = script.talk(0)
    assert "What is this?" in words and "The shop shuts at six." in words
    assert isinstance(image, BinaryContent) and Image.open(io.BytesIO(image.data)).size == (32, 32)
    assert script.talk(1)[0][1].data == image.data


def test_a_model_that_fails_costs_one_turn_and_is_not_asked_again(example):
    script = Script([ConnectionError("refused")], ["Here I am."])

    async def conversation(caller):
        assert "Sorry" in await caller.ask("I need milk.")
        assert len(script.requests) == 1
        assert await caller.ask("Are you there?") == "Here I am."

    converse(example, script, conversation, failures=1)

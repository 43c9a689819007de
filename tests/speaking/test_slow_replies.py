"""Models that write steadily while the caller has nothing to hear, on the virtual clock."""

import asyncio

import pytest
from scenarios import virtual

from voice_server import Agent
from voice_server.engines.limits import limited_text
from voice_server.errors import TimedOut
from voice_server.testing import FakeChatModel, simulate

TIMEOUT, WAIT = 5, "Sure, one moment."
LONG = "We have " + "a red one and a blue one and " * 6 + "a green one."
CODE = "```python\n" + "x = foo(1, 2)\n" * 60 + "```\n"
LINK = "[the form](https://example.com/" + "part/" * 150 + ")"
PIPELINES = pytest.mark.parametrize("pipeline", ["cascade", "duplex"])


class Steady(FakeChatModel):
    """Writes `text` four characters at a time, and then `endless` for ever."""

    def __init__(self, text, wait, pause, endless=""):
        super().__init__()
        self.text, self.wait, self.pause, self.endless = text, wait, pause, endless

    async def reply(self, messages):
        await asyncio.sleep(self.wait)
        for at in range(0, len(self.text), 4):
            yield self.text[at : at + 4]
            await asyncio.sleep(self.pause)
        while self.endless:
            yield self.endless
            await asyncio.sleep(self.pause)


async def heard_from(model, pipeline, on_reply=None):
    agent, options = Agent("", on_reply=on_reply), {"llm_timeout": TIMEOUT, "apology": "Sorry."}
    async with simulate(agent, chat_model=model, pipeline=pipeline, **options) as caller:
        caller.type("go")
        async with asyncio.timeout(60):
            while not caller.events("reply_ended"):
                await asyncio.sleep(0.5)
    assert caller.events("reply_started")[0].at - caller.events("turn_ended")[0].at <= TIMEOUT + 0.05
    return caller.events("reply_ended")[0].heard


@pytest.mark.parametrize(
    ("text", "wait", "first"),
    [(LONG, 1.5, WAIT), (LONG, 4.2, WAIT), (f"Sure. {LONG}", 0.3, "Sure.")],
    ids=["the first", "a late start", "the second"],
)
@PIPELINES
@virtual
async def test_a_long_sentence_is_waited_for_and_checked_whole(pipeline, text, wait, first):
    async def screen(sentence, ctx):
        checked.append(sentence)
        return sentence.replace("red", "pink")

    checked = []
    heard = await heard_from(Steady(text, wait, 0.15), pipeline, screen)
    assert checked == [first, LONG] and heard == f"{first} {LONG.replace('red', 'pink')}"


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        (f"Try this.\n{CODE}That is all.", "Try this. That is all."),
        (f"{CODE}That is all.", f"{WAIT} That is all."),
        (f"Use {LINK} for that.", "Use the form for that."),
    ],
    ids=["code after a word", "code first", "a long link"],
)
@PIPELINES
@virtual
async def test_text_that_is_not_spoken_is_waited_for(pipeline, text, heard):
    assert (await heard_from(Steady(text, 0.3, 0.05), pipeline)).split() == heard.split()


async def unchanged(sentence, ctx):
    return sentence


@pytest.mark.parametrize(
    "model",
    [Steady("We have a red", 0.3, 0.1, " "), Steady("", 0.3, 2, "so "), Steady("```", 0.3, 0.1, "x" * 100)],
    ids=["half a sentence", "a trickle", "endless code"],
)
@PIPELINES
@virtual
async def test_a_sentence_that_never_ends_is_given_up_unheard(pipeline, model):
    assert await heard_from(model, pipeline, unchanged) == f"{WAIT} Sorry."


@virtual
async def test_a_long_tool_call_is_waited_for_and_an_endless_one_is_not():
    async def call(pieces):
        for _ in range(pieces):
            await asyncio.sleep(0.1)
            yield None

    assert len([piece async for piece in limited_text(call(600), 1000, 30)]) == 600
    with pytest.raises(TimedOut):
        _ = [piece async for piece in limited_text(call(3000), 1000, 30)]

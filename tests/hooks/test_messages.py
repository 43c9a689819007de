"""The page and the author's code talk to each other."""

import asyncio
from dataclasses import dataclass

import pytest
from scenarios import virtual
from tooled import REFUND, Shop, until

from voice_server import Agent, CallError, ToolContext, tool
from voice_server.errors import BadRequest, TooFrequent
from voice_server.testing import FakeChatModel, simulate, use


@dataclass
class Card:
    score: int


@virtual
async def test_hooks_and_tools_send_messages_and_a_tools_arguments_stay_off_the_page():
    @tool
    def score(verdict: str, ctx: ToolContext) -> str:
        """Score an answer."""
        ctx.send("card", Card(3))
        return "Scored."

    async def on_start(ctx):
        ctx.send("ready")

    model = FakeChatModel([[use("score", verdict="weak")]], after_tools=["Good try."])
    async with simulate(Agent("", tools=[score], on_start=on_start), chat_model=model) as caller:
        assert await caller.ask("it is red.") == "Good try."
    assert caller.messages == [("ready", None), ("card", {"score": 3})]
    assert caller.tools_run == [("score", {"verdict": "weak"})]
    assert "weak" not in "".join(event.to_json() for event in caller.page)


@virtual
async def test_messages_reach_the_hook_in_order_and_no_model_task_or_question():
    got = []

    async def on_message(name, data, ctx):
        await asyncio.sleep(1 if name == "first" else 0)
        got.append((name, data))

    shop = Shop(on_message=on_message)
    async with shop.call(REFUND) as caller:
        await caller.ask("refund my order.")
        await caller.wait()
        question = await until(caller, "approval_requested")
        caller.send_message("first", "yes")
        caller.send_message("approval", {"approval": question.approval, "approved": True})
        await asyncio.sleep(3)
        assert [name for name, _ in got] == ["first", "approval"]
        assert not caller.events("approval_closed", "tool_started") and not shop.chat.prompts
        assert len({event.task for event in caller.events("task")}) == 1


@virtual
async def test_a_hook_that_fails_or_hangs_costs_only_its_own_message():
    async def on_message(name, data, ctx):
        await asyncio.sleep(data)
        ctx.send("done", 1 / data)

    async with simulate(Agent("", on_message=on_message)) as caller:
        for seconds in (0, 1000, 1):
            caller.send_message("wait", seconds)
        assert await caller.ask("hello.") == "Very well."
        await asyncio.sleep(35)
    assert caller.messages == [("done", 1)]
    assert [event.source for event in caller.events("error")] == ["on_message"] * 2


@virtual
async def test_messages_past_the_size_or_the_rate_are_refused_with_the_cause():
    kept = []

    async def on_start(ctx):
        kept.append(ctx)

    async with simulate(Agent("", on_start=on_start)) as caller:
        with pytest.raises(BadRequest, match="The limit is 16,384"):
            caller.send_message("big", "x" * 17_000)
        with pytest.raises(ValueError, match="The limit is 16,384"):
            kept[0].send("big", "x" * 17_000)
        with pytest.raises(ValueError, match="not JSON"):
            kept[0].send("odd", object())
        for send, error in ((caller.send_message, TooFrequent), (kept[0].send, CallError)):
            for _ in range(100):
                send("tick")
            with pytest.raises(error, match="20 a second"):
                send("tick")
        await asyncio.sleep(1)
        caller.send_message("again")
    assert len(caller.events("message_received")) == 101

"""A turn that seemed to have ended has started an action, and then the caller goes on."""

import asyncio

import pytest
from scenarios import virtual

from voice_server import Agent, ToolError, tool
from voice_server.engines.protocols import Thought
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use


def shipping(seconds):
    """Return a tool, and the lists of the orders that it has begun and ended."""
    begun, ended = [], []

    @tool
    async def ship(order: str) -> str:
        """Send an order out."""
        begun.append(order)
        await asyncio.sleep(seconds)
        ended.append(order)
        return "It has left the warehouse."

    return ship, begun, ended


class Shipper(FakeReasoner):
    async def think(self, entries, tools):
        last = entries[-1]
        return (
            Thought(last["content"]) if last["role"] == "tool" else Thought(calls=[use("ship", order="red")])
        )


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("seconds", [0, 5])
@virtual
async def test_the_longer_turn_gets_the_outcome_of_the_change_and_does_not_make_it_again(seconds, small):
    ship, begun, ended = shipping(seconds)
    engines = {"reasoner": Shipper(small=small), "chat_model": FakeChatModel(small=small)}
    async with simulate(Agent("Be brief.", tools=[ship]), **engines) as caller:
        await caller.say("ship the red one.")
        await caller.until("agent")
        await caller.ask("as soon as you can.")
        await caller.wait()
        assert caller.events("turn_reopened")
        assert begun == ended == ["red"]
        assert "It has left the warehouse." in caller.heard

        await caller.ask("ship the red one.")
        await caller.wait()
        assert begun == ["red", "red"]  # a later turn is a new request


@pytest.mark.parametrize("small", [False, True])
@virtual
async def test_a_turn_that_is_typed_before_the_longer_one_ends_does_not_have_the_change_made_again(small):
    class OnRequest(Shipper):
        async def think(self, entries, tools):
            return Thought("Noted.") if entries[-1]["content"] == "1" else await super().think(entries, tools)

    ship, shipped, _ = shipping(0)
    engines = {"reasoner": OnRequest(small=small), "chat_model": FakeChatModel(small=small)}
    async with simulate(Agent("Be brief.", tools=[ship]), **engines) as caller:
        await caller.say("ship the red one.")
        await caller.until("agent")
        speaking = asyncio.create_task(
            caller.ask("as soon as you can, and by the quickest way that there is.")
        )
        while not caller.events("turn_reopened"):
            await asyncio.sleep(0.02)
        caller.type("1")
        await speaking
        await caller.wait()
        assert [turn.source for turn in caller.events("turn_ended")] == ["speech", "text", "speech"]
        assert shipped == ["red"]


class Counter(FakeReasoner):
    """Adds one apple, or two if asked for another, and tries again a call that has failed."""

    async def think(self, entries, tools):
        last = entries[-1]
        if last["role"] != "tool":
            return Thought(calls=[use("add") for _ in range(1 + ("another" in last["content"]))])
        if "please" not in str(entries[1:]):
            await asyncio.sleep(9)  # so the turn is reopened first
        return Thought(calls=[use("add")]) if "Busy" in last["content"] else Thought("Added.")


@pytest.mark.parametrize("seconds", [0, 5])
@pytest.mark.parametrize(("rest", "failures"), [("and another one please.", 0), ("right away please.", 1)])
@virtual
async def test_the_earlier_change_stands_for_only_one_call_of_the_longer_turn(rest, failures, seconds):
    runs = []

    @tool
    async def add() -> str:
        """Add an apple to the basket."""
        runs.append(True)
        await asyncio.sleep(seconds)
        if len(runs) <= failures:
            raise ToolError("Busy, try again.")
        return "It is in."

    engines = {"reasoner": Counter(small=False), "chat_model": FakeChatModel(small=False)}
    async with simulate(Agent("Be brief.", tools=[add]), **engines) as caller:
        await caller.say("add an apple.")
        await caller.until("agent")
        await caller.ask(rest)
        await caller.wait()
        assert caller.events("turn_reopened") and len(runs) == 2 and "Added." in caller.heard

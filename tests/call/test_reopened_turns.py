"""A turn that seemed to have ended has started an action, and then the caller goes on."""

import asyncio

import pytest
from scenarios import virtual

from voice_server import Agent, tool
from voice_server.engines.protocols import Thought
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use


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
    begun, ended = [], []

    @tool
    async def ship(order: str) -> str:
        """Send an order out."""
        begun.append(order)
        await asyncio.sleep(seconds)
        ended.append(order)
        return "It has left the warehouse."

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

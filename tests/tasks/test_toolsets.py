"""A toolset made for one call is closed after its last user, and a shared one stays open."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest
from scenarios import virtual
from tooled import until

from voice_server import Agent, CallInfo, ToolContext, tool
from voice_server.testing import FakeReasoner, use
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server

LOOK_UP = use("stock")
LONG_WAIT = 300


class Warehouse:
    """A toolset that logs what is done to it."""

    def __init__(self, *, lookup_seconds=1, close_seconds=0):
        self.log, self._lookup_seconds, self._close_seconds = [], lookup_seconds, close_seconds

    async def open(self):
        async def stock() -> str:
            """Count what is left."""
            await asyncio.sleep(self._lookup_seconds)
            self.log.append("used")
            return "Four are left."

        self.log.append("opened")
        return [tool(stock)]

    async def aclose(self):
        await asyncio.sleep(self._close_seconds)
        self.log.append("closed")


def one_for_each_call(made, **options):
    def agent(info):
        made.append(Warehouse(**options))
        return Agent("Be brief.", tools=[made[-1]])

    return agent


async def look_up(call):
    async with connected(call) as caller:
        await caller.ask("any stock?")
        assert await caller.wait() == "Four are left."


@virtual
async def test_a_calls_own_toolset_is_open_for_the_whole_call_and_closed_after_it():
    async with simulated_server(one_for_each_call(made := []), reasoner=FakeReasoner([LOOK_UP])) as new_call:
        async with connected(await new_call(CallInfo())):
            await look_up(await new_call(CallInfo()))
            await asyncio.sleep(1)
            assert made[1].log == ["opened", "used", "closed"]
            await asyncio.sleep(LONG_WAIT)
            assert made[0].log == ["opened"]
        await asyncio.sleep(1)
        assert made[0].log == ["opened", "closed"]
    assert [each.log.count("closed") for each in made] == [1, 1]


@virtual
async def test_a_task_that_outlives_its_call_keeps_the_toolset_open():
    agent = one_for_each_call(made := [], lookup_seconds=100)
    async with simulated_server(agent, reasoner=FakeReasoner([LOOK_UP])) as new_call:
        async with connected(await new_call(CallInfo())) as caller:
            await caller.ask("any stock?")
        await asyncio.sleep(LONG_WAIT)
        assert made[0].log == ["opened", "used", "closed"]


@virtual
async def test_the_toolset_of_a_refused_call_is_closed_and_reopened_if_the_call_comes_after_all():
    async with simulated_server(one_for_each_call(made := []), reasoner=FakeReasoner([LOOK_UP])) as new_call:
        call = await new_call(CallInfo())
        await asyncio.sleep(LONG_WAIT)
        assert made[0].log == ["opened", "closed"]
        async with connected(call):
            await asyncio.sleep(1)
            assert made[0].log == ["opened", "closed", "opened"]
        await asyncio.sleep(1)
        assert made[0].log == ["opened", "closed"] * 2


@virtual
async def test_a_handover_closes_the_old_agents_toolset_and_keeps_the_new_ones():
    make = one_for_each_call(made := [])

    async def colleague(ctx: ToolContext) -> None:
        """Fetch a colleague."""
        await ctx.call.hand_over(replace(make(None), greeting="Hello again."))

    def agent(info):
        return replace(first := make(info), tools=[*first.tools, colleague])

    async with simulated_server(agent, reasoner=FakeReasoner([use("colleague")])) as new_call:
        async with connected(await new_call(CallInfo())) as caller:
            await caller.ask("a colleague, please.")
            await until(caller, "handed_over")
            await asyncio.sleep(LONG_WAIT)
            assert [each.log for each in made] == [["opened", "closed"], ["opened"]]
        await asyncio.sleep(1)
        assert made[1].log == ["opened", "closed"]


def fixed(shared):
    return Agent("Be brief.", tools=[shared])


def given_to_each_agent(shared):
    return lambda info: Agent("Be brief.", tools=[shared])


def in_a_table_of_agents(shared):
    shops = {None: Agent("Be brief.", tools=[shared])}
    return lambda info: replace(shops[info.to_number], name="Shop")


def behind_a_handover(shared):
    colleague = Agent("Be brief.", tools=[shared])

    async def on_start(ctx):
        await ctx.call.hand_over(colleague)

    return Agent("Be brief.", on_start=on_start)


@pytest.mark.parametrize("source", [fixed, given_to_each_agent, in_a_table_of_agents, behind_a_handover])
@virtual
async def test_a_shared_toolset_stays_open_between_calls(source):
    reasoner = FakeReasoner([LOOK_UP, "Four are left."] * 2)
    async with simulated_server(source(shared := Warehouse()), reasoner=reasoner) as new_call:
        for _ in range(2):
            await look_up(await new_call(CallInfo()))
            await asyncio.sleep(LONG_WAIT)
    assert shared.log == ["opened", "used", "used", "closed"]


@virtual
async def test_a_toolset_that_turns_out_to_be_shared_is_reopened_once_after_it_has_closed():
    cache = SimpleNamespace()

    def agent(info):
        return Agent("Be brief.", tools=[vars(cache).setdefault("shared", Warehouse(close_seconds=2))])

    async with simulated_server(agent, reasoner=FakeReasoner([LOOK_UP, "Four are left."] * 3)) as new_call:
        for pause in (1, LONG_WAIT, LONG_WAIT):
            await look_up(await new_call(CallInfo()))
            await asyncio.sleep(pause)
        assert cache.shared.log == ["opened", "used", "closed", "opened", "used", "used"]


@virtual
async def test_a_toolset_that_fails_to_close_is_logged(caplog):
    class Stuck(Warehouse):
        async def aclose(self):
            raise OSError("The door is stuck.")

    async with simulated_server(lambda info: Agent("", tools=[Stuck()])) as new_call:
        async with connected(await new_call(CallInfo())):
            await asyncio.sleep(1)
        await asyncio.sleep(1)
        assert "The door is stuck." in caplog.text

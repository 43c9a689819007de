"""Tasks and timers outlive a hang-up and a restart."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from scenarios import virtual
from tooled import LOOK_UP, REFUND, Shop, hearing, until

from voice_server import CallInfo, builtin
from voice_server.errors import StoreError
from voice_server.store.database import open_database
from voice_server.store.ledger import WRITE_AHEAD_SECONDS, latest_actions
from voice_server.testing import FakeReasoner, use
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server

TIMER = use("set_timer", after=2, unit="minutes", reminder="tea")


@asynccontextmanager
async def one_call(shop, database, *steps, caller="ann", **options):
    async with (
        simulated_server(shop.agent, reasoner=FakeReasoner(steps), database=database, **options) as new_call,
        connected(await new_call(CallInfo(caller=caller))) as line,
    ):
        yield line


async def listen(new_call, caller, seconds=30):
    async with connected(await new_call(CallInfo(caller=caller))) as line:
        await asyncio.sleep(seconds)
        return line.heard


@pytest.mark.parametrize("away", [1, 60])
@virtual
async def test_a_result_goes_to_the_same_callers_next_call_once_and_to_nobody_else(away):
    async with simulated_server(Shop().agent, reasoner=FakeReasoner([LOOK_UP])) as new_call:
        async with connected(await new_call(CallInfo(caller="ann"))) as caller:
            await caller.ask("where is my order?")
        await asyncio.sleep(away)
        heard = await asyncio.gather(*(listen(new_call, who) for who in ("bob", None, "ann", "ann")))
        assert heard[:2] == ["", ""]
        assert sorted(heard[2:]) == ["", "From your last call: The red order arrives on Tuesday morning."]
        assert await listen(new_call, "ann") == ""


@virtual
async def test_a_result_that_is_too_old_is_not_told():
    async with simulated_server(
        Shop().agent, reasoner=FakeReasoner([LOOK_UP]), result_lifetime=60
    ) as new_call:
        async with connected(await new_call(CallInfo(caller="ann"))) as caller:
            await caller.ask("where is my order?")
        await asyncio.sleep(100)
        assert await listen(new_call, "ann") == ""


@pytest.mark.parametrize(("stop_after", "steps_left"), [("routed", [LOOK_UP]), ("tool_ended", [])])
@virtual
async def test_a_task_goes_on_after_a_restart_from_where_it_was(stop_after, steps_left):
    async with open_database(None) as database:
        async with one_call(shop := Shop(), database, LOOK_UP) as caller:
            await caller.say("where is my order?")
            await until(caller, stop_after)
        async with one_call(shop, database, *steps_left) as caller:
            await hearing(caller, "Tuesday")
        assert shop.ran == ["red"]


@virtual
async def test_an_action_in_flight_at_a_restart_is_reported_as_unknown_and_not_run_again():
    async with open_database(None) as database:
        async with one_call(shop := Shop(), database, REFUND) as caller:
            await caller.ask("i want a refund.")
            await caller.wait()
            await caller.ask("yes.")
            await until(caller, "tool_started")
        async with one_call(shop, database, REFUND) as caller:
            await hearing(caller, "I don't know whether it went through")
            assert caller.tools_run == []
        (action,) = await latest_actions(database, 10)
        assert (action.tool, action.consent, action.outcome) == ("refund", "voice", "unknown")
        assert action.question == "Refund ten on the red order?"


@virtual
async def test_a_living_servers_tasks_are_left_alone_by_another():
    async with (
        open_database(None) as database,
        one_call(shop := Shop(seconds=40), database, LOOK_UP) as first,
    ):
        await first.ask("where is my order?")
        async with one_call(shop, database, LOOK_UP, caller="bob"):
            assert "Tuesday" in await first.wait()
        assert shop.ran == ["red"]


@virtual
async def test_a_timer_outlives_a_restart_and_fires_once():
    async with open_database(None) as database:
        async with one_call(shop := Shop(tools=[builtin.timers()]), database, TIMER) as caller:
            await caller.ask("set a timer.")
            assert await caller.wait() == "The timer is set for two minutes."
        for heard in ("From your last call: Here is your reminder: tea", ""):
            async with one_call(shop, database) as caller:
                await asyncio.sleep(100)
                assert caller.heard == ""
                await asyncio.sleep(30)
                assert caller.heard == heard


@virtual
async def test_a_timer_can_wake_the_reasoner_or_be_cancelled():
    later = use("do_later", after=30, unit="seconds", request="look it up")
    steps = TIMER, "Set.", use("cancel_timers"), "Gone.", later, "Will do.", LOOK_UP
    async with Shop(tools=[builtin.timers(work=True)]).call(*steps) as caller:
        for request in ("set a timer.", "no timers now.", "do it later."):
            await caller.ask(request)
            await caller.wait()
        await asyncio.sleep(150)
        assert caller.heard.endswith("Will do. The red order arrives on Tuesday morning.")


@virtual
async def test_no_action_runs_that_cannot_be_audited_and_the_call_goes_on():
    def full(work):
        raise StoreError("The disk is full.")

    async with open_database(None) as database, one_call(shop := Shop(), database, LOOK_UP) as caller:
        await caller.ask("where is my order?")
        database._transact = full
        await asyncio.sleep(WRITE_AHEAD_SECONDS)
        assert "audit log" in await caller.wait() and shop.ran == []
        assert await caller.ask("when do you close?") == "Very well."

"""Tasks and timers when the store fails, the clock jumps, or much is due at once."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from failing_stores import failing
from scenarios import virtual
from sqlalchemy import func, select
from tooled import LOOK_UP, Shop, statuses, until

from voice_server import CallInfo, ToolContext, builtin, tool
from voice_server.engines.protocols import Thought
from voice_server.languages import language_of
from voice_server.store.database import open_database
from voice_server.store.ledger import Ledger, latest_actions
from voice_server.store.projects import Project
from voice_server.store.records import TaskRecord, TimerRecord
from voice_server.store.schema import tasks, timers
from voice_server.tasks.timers import MOST_TIMERS
from voice_server.testing import FakeChatModel, FakeReasoner, use
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server

REFUSAL, RESULT = language_of("en").phrase("not_stored"), "The red order arrives on Tuesday morning."
TIMER = use("set_timer", after=40, unit="seconds", reminder="tea")


@asynccontextmanager
async def one_call(shop, database, *steps, **options):
    options.setdefault("reasoner", FakeReasoner(steps))
    async with (
        simulated_server(shop.agent, database=database, **options) as new_call,
        connected(await new_call(CallInfo(caller="ann"))) as caller,
    ):
        yield caller


def rows(database, *columns):
    return database.read(lambda db: [tuple(row) for row in db.execute(select(*columns))])


def jump(database, seconds):
    now = database.now
    database.now = lambda: now() + seconds


class Counting(FakeReasoner):
    """It notes each request, and the most that it has had at once."""

    def __init__(self):
        super().__init__()
        self.requests, self.at_once, self.most = [], 0, 0

    async def think(self, entries, tools):
        self.requests.append(entries[-1]["content"])
        self.at_once += 1
        self.most = max(self.most, self.at_once)
        await asyncio.sleep(1)
        self.at_once -= 1
        return Thought("Done.")


@pytest.mark.parametrize("after_commit", [False, True])
@pytest.mark.parametrize("talker_calls_tools", [False, True])
@virtual
async def test_a_task_that_cannot_be_stored_is_refused_aloud_and_never_runs(talker_calls_tools, after_commit):
    async with open_database(None) as database:
        options = {"chat_model": FakeChatModel([[LOOK_UP]])} if talker_calls_tools else {}
        async with one_call(shop := Shop(), database, LOOK_UP, **options) as caller:
            with failing(database, after_commit=after_commit):
                await caller.ask("where is my order?")
                await asyncio.sleep(12)
            await asyncio.sleep(3)
            assert (caller.heard, statuses(caller)) == (REFUSAL, ["failed"])
        async with one_call(shop, database, LOOK_UP) as caller:
            await asyncio.sleep(4)
            assert (caller.heard, shop.ran) == ("", [])


@pytest.mark.parametrize("after_commit", [False, True])
@pytest.mark.parametrize("from_event", ["routed", "tool_started"])
@virtual
async def test_an_acknowledged_task_outlasts_a_failing_store_and_all_of_it_is_written(
    from_event, after_commit
):
    async with open_database(None) as database, one_call(shop := Shop(), database, LOOK_UP) as caller:
        await caller.ask("where is my order?")
        await until(caller, from_event)
        with failing(database, after_commit=after_commit):
            await asyncio.sleep(32)
        await asyncio.sleep(20)
        assert caller.heard.count(RESULT) == 1 and shop.ran == ["red"]
        assert await rows(database, tasks.c.status, tasks.c.delivery) == [("done", "told")]
        assert [action.outcome for action in await latest_actions(database, 9)] == ["done"]


@virtual
async def test_a_result_that_is_not_on_disk_yet_is_told_to_the_next_call_and_only_to_that():
    async with (
        open_database(None) as database,
        simulated_server(Shop().agent, reasoner=FakeReasoner([LOOK_UP]), database=database) as new_call,
    ):
        async with connected(await new_call(CallInfo(caller="ann"))) as caller:
            await caller.ask("where is my order?")
            await until(caller, "tool_started")
        with failing(database):
            await asyncio.sleep(20)
            for heard in (f"From your last call: {RESULT}", ""):
                async with connected(await new_call(CallInfo(caller="ann"))) as caller:
                    await asyncio.sleep(15)
                    assert caller.heard == heard


@pytest.mark.parametrize("after_commit", [False, True])
@virtual
async def test_a_timer_that_cannot_be_stored_is_refused_and_never_fires(after_commit):
    @tool
    async def remind(ctx: ToolContext) -> str:
        """Set a reminder."""
        await asyncio.sleep(5)
        await ctx.set_timer(20, "tea", wakes_reasoner=False)
        return "Set."

    async with (
        open_database(None) as database,
        one_call(Shop(tools=[remind]), database, use("remind")) as caller,
    ):
        await caller.ask("remind me.")
        await until(caller, "tool_started")
        with failing(database, after_commit=after_commit):
            await asyncio.sleep(10)
        await asyncio.sleep(20)
        assert "was not set" in caller.heard and "tea" not in caller.heard
        assert await rows(database, timers.c.id) == []


@pytest.mark.parametrize("fault", ["full", "answer lost", 3600, -3600])
@virtual
async def test_a_timer_fires_once_and_never_early_whatever_the_store_or_the_clock_does(fault):
    shop = Shop(tools=[builtin.timers()])
    async with open_database(None) as database, one_call(shop, database, TIMER) as caller:
        await caller.ask("set a timer.")
        await until(caller, "tool_ended")
        if isinstance(fault, int):
            jump(database, fault)
        await asyncio.sleep(38)
        assert "tea" not in caller.heard
        if isinstance(fault, str):
            with failing(database, after_commit=fault == "answer lost"):
                await asyncio.sleep(5)
        await asyncio.sleep(10)
        assert caller.heard.count("Here is your reminder: tea") == 1


@pytest.mark.parametrize("fault", ["full", 3600, -3600])
@virtual
async def test_a_live_server_keeps_its_tasks_through_an_outage_or_a_jump_of_the_clock(fault):
    async with open_database(None) as database:
        live, other = (Ledger(database, Project("shop")) for _ in range(2))
        await live.lease.renew()
        await live.save(TaskRecord("Refund."))
        await other.lease.renew()
        if fault == "full":
            with failing(database):
                for _ in range(16):
                    await asyncio.gather(live.lease.renew(), other.lease.renew(), return_exceptions=True)
                    await asyncio.sleep(2)
        else:
            jump(database, fault)
        for _ in range(6):
            await other.lease.renew()
            assert [task async for task in other.adopt()] == []
            await live.lease.renew()
            await asyncio.sleep(2)


@pytest.mark.parametrize("seconds", [0, 3600, -3600])
@virtual
async def test_a_dead_servers_task_is_taken_over_within_ten_seconds_whatever_the_clock_says(seconds):
    async with open_database(None) as database:
        await (dead := Ledger(database, Project("simulated"))).lease.renew()
        await dead.save(TaskRecord("Look.", entries=[{"role": "user", "content": "Look."}]))
        jump(database, seconds)
        async with simulated_server(Shop().agent, reasoner=(reasoner := Counting()), database=database):
            await asyncio.sleep(10)
            assert len(reasoner.requests) == 1


@pytest.mark.parametrize("left", ["timers", "tasks"])
@virtual
async def test_what_is_due_together_is_worked_on_max_tasks_at_a_time_and_holds_up_no_call(left):
    texts, reasoner = [f"Job {number}." for number in range(150)], Counting()
    async with open_database(None) as database:
        dead = Ledger(database, Project("simulated"))
        for text in texts:
            if left == "timers":
                await dead.add_timer(TimerRecord(database.now() + 1, text, True))
            else:
                await dead.save(TaskRecord(text, entries=[{"role": "user", "content": text}]))
        async with one_call(Shop(), database, reasoner=reasoner, max_tasks=5) as caller:
            await asyncio.sleep(3)
            assert reasoner.most == 5
            await caller.ask("where is my order?")
            assert "Done." in await caller.wait() and len(reasoner.requests) < 100
            await asyncio.sleep(40)
        assert reasoner.most == 6
        assert sorted(each for each in reasoner.requests if "Job" in each) == sorted(texts)
        done = select(func.count()).where(tasks.c.status == "done")
        assert await database.read(lambda db: db.scalar(done)) == len(texts) + 1


@virtual
async def test_timers_that_have_fired_and_wait_to_be_told_count_against_the_limit():
    @tool
    async def nag(ctx: ToolContext) -> str:
        """Keep reminding."""
        for _ in range(200):
            await ctx.set_timer(0.001, "tea", wakes_reasoner=False)
            await asyncio.sleep(0.01)
        return "Set."

    async with open_database(None) as database, one_call(Shop(tools=[nag]), database, use("nag")) as caller:
        await caller.ask("nag me.")
        await until(caller, "tool_ended")
        assert MOST_TIMERS <= len(await rows(database, tasks.c.id)) <= MOST_TIMERS + 2

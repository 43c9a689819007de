"""What a transport can rely on when it sends to a call, or subscribes to one."""

import asyncio
import gc
import threading
import weakref
from contextlib import asynccontextmanager

import pytest
from scenarios import AGENT, STORY, virtual
from servers import in_real_time
from tooled import REFUND, Shop

from voice_server import Agent, CallInfo, tool
from voice_server.call.inputs import HangUp
from voice_server.journal import events
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server
from voice_server.tools.context import Prompt, ToolContext


@asynccontextmanager
async def calling(agent=AGENT, **options):
    async with simulated_server(agent, **options) as new_call:
        call = await new_call(CallInfo())
        async with connected(call) as caller:
            yield call, caller


@virtual
async def test_an_input_has_been_applied_when_send_returns():
    async with calling() as (call, caller):
        call.send(events.TextReceived("hello"))
        assert (caller.floor, caller.history) == ("thinking", [{"role": "user", "content": "hello"}])


@virtual
async def test_an_event_that_a_subscriber_sends_waits_so_that_all_see_the_journals_order():
    async with calling() as (call, caller):
        first, second, start = [], [], len(caller.events())

        def answer_once(event):
            first.append(event)
            if event.type == "turn_ended" and event.turn == 1:
                call.send(events.TextReceived("and again"))
                assert first[-1] is event

        call.subscribe(answer_once)
        call.subscribe(second.append)
        await caller.ask("hello", typed=True)
        assert first == second == caller.events()[start:] and len(caller.events("turn_ended")) == 2


@pytest.mark.parametrize("fault", ["raises", "loops"])
@virtual
async def test_a_faulty_subscriber_ends_its_call_in_good_order(fault, caplog):
    async with calling(chat_model=FakeChatModel([STORY])) as (call, caller):
        seen = []

        def faulty(event):
            if fault == "raises":
                raise KeyError("mine")
            call.send(events.TextShown("again"))

        await caller.say("tell me a story.")
        await caller.until("agent")
        call.subscribe(faulty)
        call.subscribe(seen.append)
        await call.wait_for_end(5)
    assert seen[-1].reason == events.BROKE_DOWN and caller.events("reply_ended")[0].cut
    assert "The call broke down." in caplog.text


@virtual
async def test_nothing_of_a_call_runs_or_is_kept_after_it():
    shop = Shop(idle_timeout=100)
    async with simulated_server(shop.agent, reasoner=FakeReasoner([REFUND])) as new_call:
        call, before = await new_call(CallInfo()), asyncio.all_tasks()
        async with connected(call) as caller:
            await caller.ask("refund my order.")
            await caller.wait()
            await caller.say("one more")
            call.send(HangUp("Gone."))
        await asyncio.sleep(10)
        assert asyncio.all_tasks() <= before and shop.ran == []
        kept = weakref.ref(call)
        del call, caller
        gc.collect()
        assert kept() is None


@in_real_time
async def test_whether_a_detail_is_whole_is_judged_off_the_audio_loop():
    threads = set()

    @tool(final=True)
    async def enrol(ctx: ToolContext) -> str:
        """Enrol."""
        answer = await ctx.hear(Prompt("When?", is_whole=lambda _: not threads.add(threading.get_ident())))
        return answer.text

    async with simulate(Agent("", tools=[enrol]), reasoner=FakeReasoner([use("enrol")], delay=0)) as caller:
        caller.type("enrol me")
        await caller.wait()
        await caller.ask("Friday.")
    assert threads and threading.get_ident() not in threads

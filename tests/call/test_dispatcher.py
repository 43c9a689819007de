"""What a transport can rely on when it sends to a call, or subscribes to one."""

import asyncio
import gc
import threading
import weakref
from contextlib import asynccontextmanager

import pytest
from scenarios import AGENT, STORY, virtual
from scripted_models import RealtimeClient
from servers import in_real_time
from tooled import LOOK_UP, REFUND, Shop

from voice_server import Agent, CallInfo, tool
from voice_server.call.inputs import HangUp, SetAway
from voice_server.errors import StoreError
from voice_server.journal import events
from voice_server.store.archive import Archive
from voice_server.store.database import open_database
from voice_server.store.projects import Project
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server
from voice_server.tools.context import Prompt, ToolContext
from voice_server.transports.openai.realtime import RealtimeSession
from voice_server.transports.openai.realtime_config import SessionConfig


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


@pytest.mark.parametrize("cause", ["hang-up", "time limit"])
@virtual
async def test_a_call_that_is_joined_to_a_person_ends_as_transferred_whatever_ends_it(cause):
    async with calling(max_call_seconds=20) as (call, caller):
        call.send(SetAway("joined", True))
        if cause == "hang-up":
            call.send(HangUp("Gone."))
        await call.wait_for_end(60)
    assert [event.reason for event in caller.events("call_ended")] == [events.TRANSFERRED]


@virtual
async def test_a_store_that_keeps_failing_is_reported_to_subscribers_once():
    def full(work):
        raise StoreError("The disk is full.")

    async with open_database(None) as database, calling() as (call, _):
        seen, archive = [], Archive(database, Project("shop"))
        call.subscribe(seen.append)
        database._transact = full
        keeping = asyncio.create_task(archive.keep(call.id, None, call.journal, call.send))
        await asyncio.sleep(30)
        keeping.cancel()
    assert [event.source for event in seen if event.type == "error"] == ["store"]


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


@virtual
async def test_a_turn_that_the_end_overtakes_runs_no_hook_and_no_tool():
    async def on_turn(text, ctx):
        shop.ran.append("hook")

    async with (shop := Shop(seconds=1, on_turn=on_turn)).call(LOOK_UP) as caller:
        caller.type("where is my order?")
        caller.hang_up()
        await asyncio.sleep(10)
    assert shop.ran == []


@virtual
async def test_a_hook_that_awaits_a_cancelled_task_of_its_own_has_failed():
    async def on_turn(text, ctx):
        (own := asyncio.create_task(asyncio.sleep(5))).cancel()
        await own

    async with simulate(Agent("Be brief.", on_turn=on_turn)) as caller:
        assert await caller.ask("hello.") != ""
    assert [event.source for event in caller.events("error")] == ["on_turn"]


@virtual
async def test_a_task_that_begins_before_its_call_runs_and_outlives_it_does_not_keep_the_call():
    async with simulated_server(Shop(seconds=100).agent, reasoner=FakeReasoner([LOOK_UP])) as new_call:
        call = await new_call(CallInfo())
        call.send(events.OutsideEvent("parcel", {}))
        call.send(HangUp("Gone."))
        await call.run()
        kept = weakref.ref(call)
        del call
        await asyncio.sleep(200)
        gc.collect()
        assert kept() is None


@virtual
async def test_a_call_that_is_cancelled_closes_its_chat():
    model, closed = FakeChatModel(), []
    model.close = lambda: closed.append(True)
    async with simulated_server(AGENT, chat_model=model) as new_call:
        running = asyncio.create_task((await new_call(CallInfo())).run())
        await asyncio.sleep(1)
        running.cancel()
        await asyncio.wait([running])
    assert closed == [True]


@virtual
async def test_a_response_is_made_of_what_the_client_had_sent_when_it_asked():
    agent, model = Agent("", client_instructions="replace"), FakeChatModel()
    async with simulated_server(agent, chat_model=model) as new_call:
        call, client = await new_call(CallInfo("realtime")), RealtimeClient()
        session = RealtimeSession(call, SessionConfig(), on_socket=True, from_back_end=True)
        jobs = asyncio.gather(call.run(), session.run(), session.serve(client))
        for text in ("first", "second"):
            item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
            client.emit("conversation.item.create", item=item)
            if text == "first":
                client.emit("response.create", response={"instructions": "For this one."})
                client.emit("session.update", session={"instructions": "For later."})
        await asyncio.sleep(3)
        client.emit("response.create")
        await asyncio.sleep(3)
        call.send(HangUp("Gone."))
        await jobs
    (system, *talk), (later_system, *later_talk) = model.prompts
    assert system["content"].startswith("For this one.") and talk == [{"role": "user", "content": "first"}]
    assert later_system["content"].startswith("For later.") and "second" in str(later_talk)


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

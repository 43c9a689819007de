"""Under `serve`, hooks run on a loop of their own. These tests run in real time, with real threads."""

import asyncio
import threading

import pytest
from scenarios import virtual

from voice_server import Agent, CallError, CallInfo
from voice_server.testing import FakeChatModel, simulate, simulation
from voice_server.testing.caller import connected
from voice_server.tools import threads


@pytest.fixture
def apart(monkeypatch):
    monkeypatch.setattr(simulation, "NoThreads", lambda: threads.ToolThreads(hooks_apart=True))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def test_every_hook_runs_off_the_audio_loop_and_can_use_its_ctx(apart):
    ran_in, histories = {}, []

    def note(name):
        ran_in[name] = threading.current_thread().name

    async def on_start(ctx):
        note("on_start")
        await ctx.call.update(instructions="Changed.")

    async def on_turn(text, ctx):
        note("on_turn")
        ctx.rewrite("rewritten")
        histories.append(ctx.history[-1]["content"])
        await asyncio.to_thread(ctx.send, "from_a_thread", 1)

    async def llm(messages, ctx):
        note("llm")
        yield "You said "
        yield f"{messages[-1]['content']}."

    async def on_reply(sentence, ctx):
        note("on_reply")
        return sentence.replace("said", "typed")

    async def on_event(event, ctx):
        note("on_event")

    async def on_end(ended):
        note("on_end")

    async def agent(call):
        note("agent")
        hooks = {"on_start": on_start, "on_turn": on_turn, "on_reply": on_reply, "on_event": on_event}
        return Agent("", llm=llm, on_end=on_end, **hooks)

    async def main():
        async with simulate(agent) as caller:
            caller.type("hello")
            await until(lambda: caller.events("reply_ended"))
        return caller

    caller = asyncio.run(main())
    assert caller.events("reply_ended")[0].heard == "You typed rewritten."
    assert histories == ["rewritten"] and caller.messages == [("from_a_thread", 1)]
    assert len(ran_in) == 7 and set(ran_in.values()) == {"hooks"} and not caller.events("error")


def test_a_hook_that_blocks_stops_neither_audio_nor_another_calls_hook(apart, monkeypatch, caplog):
    monkeypatch.setattr(threads, "STUCK_SECONDS", 0.3)
    blocked, released = threading.Event(), threading.Event()

    async def on_turn(text, ctx):
        if text == "block":
            blocked.set()
            released.wait(60)
        return "Yes."

    async def main():
        async with (
            simulation.simulated_server(Agent("", on_turn=on_turn)) as new_call,
            connected(await new_call(CallInfo())) as blocker,
            connected(await new_call(CallInfo())) as other,
        ):
            blocker.type("block")
            await until(blocked.is_set)
            other.type("hello")
            await until(lambda: other.events("reply_ended"))
            assert not blocker.events("reply_ended")
            released.set()
            await until(lambda: blocker.events("reply_ended"))

    asyncio.run(main())
    assert "on_turn is blocking its event loop" in caplog.text


def test_a_floor_policy_listens_and_speaks_from_that_loop(apart):
    async def echo(floor):
        async for phrase in floor.phrases(shortest=0.2):
            floor.say(f"{phrase} {await floor.ask('Repeat.', phrase)}")
            assert floor.seconds_behind > 0 and threading.current_thread().name == "hooks"
            return

    async def main():
        async with simulate(Agent("", floor_policy=echo), chat_model=FakeChatModel(["there."])) as caller:
            await asyncio.sleep(0.2)
            await caller.say("hello")
            await until(lambda: caller.events("call_ended"))
        return caller

    caller = asyncio.run(main())
    assert [event.heard for event in caller.events("reply_ended")] == ["hello there."]
    assert not caller.events("error")


@virtual
async def test_a_hook_that_uses_its_ctx_without_end_is_refused():
    said = []

    async def on_turn(text, ctx):
        with pytest.raises(CallError, match="100 times a second"):
            while True:
                ctx.call.vouch_for_caller()
                said.append(1)
        return "Done."

    async with simulate(Agent("", on_turn=on_turn)) as caller:
        assert await caller.ask("hello") == "Done."
    assert len(said) == 1000


@virtual
async def test_a_kept_ctx_cannot_hand_an_ended_call_over():
    kept = []

    async def on_start(ctx):
        kept.append(ctx)

    async with simulate(Agent("", on_start=on_start)):
        pass
    with pytest.raises(CallError, match="has ended"):
        await kept[0].call.hand_over(Agent(""))

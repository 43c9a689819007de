"""One suite of conversations on every pipeline. The audio models' upstream is a second copy of the server."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import pytest
from scenarios import STORY, replies, turns
from servers import eventually, in_real_time, of_type
from tooled import LOOK_UP, QUESTION, REFUND, Shop, hearing, until
from upstreams import second_server

from voice_server import ToolContext, tool
from voice_server.engines.protocols import Thought, ToolCall
from voice_server.testing import FakeChatModel, FakeReasoner, run, use

WANTED = {"order": LOOK_UP, "refund": REFUND, "leave": use("leave")}


@tool
async def leave(ctx: ToolContext) -> None:
    """End the call."""
    ctx.call.hang_up("Goodbye then.")


class Talker(FakeChatModel):
    """It calls a tool or delegates where it is offered that, and reads out whatever comes back."""

    async def act(self, messages, tools):
        self.prompts.append(list(messages))
        last, names = messages[-1], [each.name for each in tools]
        wanted = next(
            (call for word, call in WANTED.items() if last["content"].strip(".?").endswith(word)), None
        )
        if told := re.search(r"in your own words: (.*)\)", last["content"]):
            yield told[1]
        elif last["role"] == "tool":
            yield last["content"]
        elif wanted and names:
            yield ToolCall("delegate", "{}") if "delegate" in names else wanted
        else:
            yield STORY if "story" in last["content"] else "We close at six."


class Worker(FakeReasoner):
    async def think(self, entries, tools):
        if (last := entries[-1])["role"] == "tool":
            return Thought(last["content"])
        return Thought(calls=[next(call for word, call in WANTED.items() if word in last["content"])])


@asynccontextmanager
async def calling(pipeline, shop):
    options = {"pipeline": pipeline, "reasoner": Worker()}
    if pipeline not in ("omni", "native"):
        async with shop.call(chat_model=Talker(), **options) as caller:
            caller.upstream = None
            yield caller
        return
    own = FakeChatModel(["This is the fallback."])
    async with (
        second_server(Talker()) as tap,
        shop.call(chat_model=own, audio_model_url=tap.url, **options) as caller,
    ):
        await eventually(
            lambda: of_type(tap.received, "session.updated") + of_type(tap.received, "session.started")
        )
        await asyncio.sleep(0.2)
        caller.upstream = tap
        yield caller
    assert own.prompts == [] and not caller.events("error") and not of_type(tap.received, "error")


def on_all_five(conversation):
    @pytest.mark.parametrize("pipeline", ["cascade", "streaming", "duplex", "omni", "native"])
    def test(pipeline):
        async def hold():
            async with calling(pipeline, shop := Shop(seconds=1, tools=[leave])) as caller:
                await conversation(caller, shop)

        in_real_time(hold)() if pipeline in ("omni", "native") else run(hold())

    return test


@on_all_five
async def test_a_turn(caller, shop):
    await caller.say("when do you close?")
    await until(caller, "reply_ended")
    assert (caller.heard, turns(caller), replies(caller)) == (
        "We close at six.",
        ["when do you close?"],
        [caller.heard],
    )
    (timing,) = caller.events("turn_timing")
    first_sound = next(frame.at for frame in caller.frames if abs(frame.samples).max() > 0.01)
    beyond = timing.gap_ms - 1000 * (first_sound - caller.events("speech_paused")[-1].since)
    await eventually(lambda: any(lag.at > timing.at for lag in caller.events("loop_lag")))
    # A frame bears the time at which it was due, and the gap runs until it really left.
    assert -60 < beyond < 60 + max(lag.worst_ms for lag in caller.events("loop_lag"))


@on_all_five
async def test_a_barge_in(caller, shop):
    await caller.say("tell me a story.")
    await hearing(caller, "follows")
    await caller.say("wait when do you close?")
    await hearing(caller, "six.")
    assert "harbour" not in caller.heard and STORY.startswith(replies(caller)[0])
    if caller.upstream and (cuts := of_type(caller.upstream.sent, "conversation.item.truncate")):
        heard_ms = 20 * sum(frame.reply == caller.events("reply_started")[0].reply for frame in caller.frames)
        assert [cut["audio_end_ms"] for cut in cuts] == [heard_ms]
    assert bool(caller.upstream and cuts) == (caller.events("call_started")[0].pipeline == "omni")


@on_all_five
async def test_a_tool(caller, shop):
    await caller.say("where is my order?")
    await hearing(caller, "Tuesday morning.")
    assert (shop.ran, caller.tools_run) == (["red"], [("order_status", {"order": "red"})])
    if caller.upstream:  # the result was the model's to tell
        assert "Tuesday" in json.dumps(caller.upstream.sent) and "Tuesday" in json.dumps(
            caller.upstream.received
        )


@on_all_five
async def test_a_refusal_of_consent(caller, shop):
    await caller.say("I want a refund.")
    await hearing(caller, QUESTION)
    await asyncio.sleep(0.3)
    await caller.say("no thanks.")
    await hearing(caller, "I won't do that.")
    assert (shop.ran, [event.consent for event in caller.events("approval_closed")]) == ([], ["declined"])


@on_all_five
async def test_a_hang_up(caller, shop):
    await caller.say("you may leave.")
    assert (await until(caller, "call_ended")).reason == "The agent hung up."
    assert "Goodbye then." in caller.heard
    if caller.upstream:
        await caller.upstream.sockets[0].wait_closed()

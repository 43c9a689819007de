"""Upstreams that fail, and the Moshi protocol."""

import asyncio

import pytest
from scenarios import AGENT
from servers import eventually, fake_server, in_real_time
from tooled import LOOK_UP, Shop, hearing
from upstreams import moshi_stand_in, second_server

from voice_server.errors import VoiceServerError
from voice_server.testing import FakeChatModel, simulate
from voice_server.transports.webrtc.dialler import dial

both = pytest.mark.parametrize("pipeline", ["omni", "native"])


def call_through(tap, pipeline):
    own = FakeChatModel(["From here."])
    return simulate(AGENT, pipeline=pipeline, audio_model_url=tap.url, chat_model=own, llm_timeout=1.5)


async def sessions(tap, count):
    await eventually(
        lambda: sum(e["type"] in ("session.updated", "session.started") for e in tap.received) >= count
    )
    await asyncio.sleep(0.2)


async def answer_to(caller, text):
    before = len(caller.events("reply_ended"))
    await caller.say(text)
    (reply, *_) = await eventually(lambda: [e for e in caller.events("reply_ended")[before:] if e.heard])
    return reply.heard


@both
@in_real_time
async def test_a_closed_upstream_is_joined_again_and_given_the_history(pipeline):
    model = FakeChatModel(["From afar."], delay=0)
    async with second_server(model) as tap, call_through(tap, pipeline) as caller:
        await sessions(tap, 1)
        assert await answer_to(caller, "my name is Ada.") == "From afar."
        await tap.sockets[0].close()
        await sessions(tap, 2)
        assert await answer_to(caller, "who am I?") == "From afar."
    assert [each["content"] for each in model.prompts[-1][1:]] == [
        "my name is Ada.",
        "From afar.",
        "who am I?",
    ]
    assert [error.source for error in caller.events("error")] == ["audio model"]


@both
@pytest.mark.parametrize("fault", ["refuses", "stalls"])
@in_real_time
async def test_the_caller_is_answered_from_here_while_the_upstream_fails(pipeline, fault):
    async with second_server(FakeChatModel(["From afar."], delay=0)) as tap:
        tap.fault = "refuses" if fault == "refuses" else None
        async with call_through(tap, pipeline) as caller:
            if fault == "stalls":
                await sessions(tap, 1)
                tap.fault = fault
            assert await answer_to(caller, "is anybody there?") == "From here."
            assert caller.events("error")[0].source == "audio model"


@in_real_time
async def test_moshi_talks_and_a_result_is_said_in_our_voice():
    shop = Shop(seconds=1)
    async with (
        moshi_stand_in("Nice day today.") as moshi,
        shop.call(LOOK_UP, pipeline="native", audio_model_url=moshi.url) as caller,
    ):
        await eventually(lambda: caller.events("turn_rules"))
        await answer_to(caller, "hello there.")
        await hearing(caller, "Nice day today.")
        assert caller.events("turn_timing") and not shop.chat.prompts
        await caller.say("where is my order?")
        await hearing(caller, "Tuesday morning.")
    assert moshi.paths == ["/api/chat?voice_prompt=NATF2.pt&text_prompt=Be+brief."]


@in_real_time
async def test_without_an_upstream_they_are_not_offered_and_the_setting_is_named():
    async with fake_server() as http:
        assert "omni" not in (await http.get("/pipelines")).json()["available"]
        with pytest.raises(VoiceServerError, match=r"400.*--audio-model-url"):
            async with dial(str(http.base_url), pipeline="omni"):
                pass

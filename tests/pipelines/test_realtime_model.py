"""The `omni` pipeline against a strict stand-in for OpenAI's Realtime API."""

import json
from contextlib import asynccontextmanager
from functools import partial

import pytest
import websockets
from scenarios import AGENT, replies
from servers import eventually, in_real_time, of_type
from stand_ins.openai_realtime import Answer, RealtimeStandIn, failed, incomplete
from tooled import LOOK_UP, Shop, hearing

from voice_server import Agent
from voice_server.engines.protocols import ToolCall
from voice_server.journal.steering import HistoryAdded
from voice_server.testing import FakeChatModel, simulate

QUOTA = failed("insufficient_quota", "You exceeded your current quota.")
LONG = "alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november oscar papa."


@asynccontextmanager
async def calling(*answers, call=None):
    options = {"pipeline": "omni", "chat_model": FakeChatModel(["From here."], delay=0), "apology": "Sorry."}
    with RealtimeStandIn(*answers) as upstream:
        options |= {"audio_model_url": upstream.url, "audio_model": "any", "llm_timeout": 30}
        async with call(**options) if call else simulate(AGENT, **options) as caller:
            await joined(caller)
            yield caller, upstream
    assert upstream.violations == []


async def joined(caller):
    await eventually(lambda: caller._call._turn_taking._audio_model.is_up)


async def answers_to(caller, text, count=1):
    before = len(replies(caller))
    caller.type(text)
    await eventually(lambda: len(replies(caller)) >= before + count)
    return [each.heard for each in caller.events("reply_ended") if each.heard][-count:]


def failures_in(caplog):
    return [record.getMessage() for record in caplog.records if "audio model failed" in record.getMessage()]


@in_real_time
async def test_the_stand_in_refuses_what_openai_refuses():
    cut = {"type": "conversation.item.truncate", "content_index": 0}
    with RealtimeStandIn("Two words.") as upstream:
        async with websockets.connect(f"ws{upstream.url[4:]}/realtime", proxy=None) as socket:
            await socket.send(json.dumps({"type": "response.create"}))
            await eventually(lambda: upstream.sessions and upstream.conversation)
            (item,) = upstream.sessions[0].items
            result = {"type": "function_call_output", "call_id": "none", "output": ""}
            bad = [
                cut | {"item_id": item, "audio_end_ms": 601},
                cut | {"item_id": item},
                cut | {"item_id": "none", "audio_end_ms": 1},
                {"type": "session.update", "session": {"type": "realtime", "modalities": ["text"]}},
                {"type": "conversation.item.create", "item": result},
                {"type": "input_audio_buffer.commit"},
            ]
            for event in [*bad, cut | {"item_id": item, "audio_end_ms": 300}]:
                await socket.send(json.dumps(event))
            await eventually(lambda: upstream.conversation == [("assistant", "Two")])
    assert len(upstream.violations) == len(bad)


@in_real_time
async def test_each_message_of_an_interrupted_response_keeps_only_what_was_heard_of_it():
    async with calling(Answer(["Let me see.", LONG, "Never heard."]), "Yes?") as (caller, upstream):
        caller.type("tell me.")
        await hearing(caller, "bravo")
        assert await answers_to(caller, "stop.", 2) == [replies(caller)[0], "Yes?"]
    story = caller.events("reply_ended")[0]
    heard_ms = 20 * sum(frame.reply == story.reply for frame in caller.frames)
    (cut,) = of_type(upstream.received, "conversation.item.truncate")
    assert cut["audio_end_ms"] == heard_ms - 900 and story.heard.startswith("Let me see. alpha")
    _, first, second, *rest = upstream.conversation
    assert first == ("assistant", "Let me see.") and LONG.startswith(second[1]) and "papa" not in second[1]
    assert rest == [("user", "stop."), ("assistant", "Yes?")]
    assert upstream.connections == 1 and not caller.events("error")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (QUOTA, "insufficient_quota: You exceeded your current quota"),
        (incomplete("content_filter", ""), "content_filter"),
        (Answer(), "empty"),
        (Answer([], "refused", {"code": "rate_limit_exceeded", "message": "Slow down."}), "Slow down"),
    ],
    ids=["failed", "incomplete", "empty", "refused"],
)
@in_real_time
async def test_a_response_with_no_sound_is_logged_once_and_the_local_model_answers(answer, cause, caplog):
    async with calling(answer, answer, "Afar.") as (caller, upstream):
        heard = [await answers_to(caller, text) for text in ("one.", "two.", "three.")]
    assert heard == [["From here."], ["From here."], ["Afar."]]
    (line,) = failures_in(caplog)
    assert cause in line and upstream.connections == 1
    said = ["one.", "From here.", "two.", "From here.", "three.", "Afar."]
    assert [words for _, words in upstream.conversation] == said


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (failed("server_error", "It broke.", "It is"), "It broke"),
        (incomplete("max_output_tokens", "It is", ToolCall("order_status", '{"ord')), "max_output_tokens"),
        (Answer(["It is"], "dropped"), "closed the connection"),
    ],
    ids=["failed", "incomplete", "dropped"],
)
@in_real_time
async def test_a_response_that_breaks_off_ends_in_an_apology_and_runs_no_tool(answer, cause, caplog):
    async with calling(answer, "Afar.", call=Shop().call) as (caller, upstream):
        caller.type("hello.")
        await hearing(caller, "Sorry.")
        await joined(caller)
        await eventually(lambda: upstream.conversation and upstream.conversation[-1][1].endswith("Sorry."))
    (line,) = failures_in(caplog)
    assert cause in line and caller.heard == "It is Sorry." and not caller.events("task")


@in_real_time
async def test_a_cause_is_logged_again_once_the_model_has_worked_in_between(caplog):
    async with calling(QUOTA, "Afar.", QUOTA) as (caller, _):
        for text in ("one.", "two.", "three."):
            await answers_to(caller, text)
    assert len(failures_in(caplog)) == 2


@in_real_time
async def test_a_wrong_key_is_logged_once_with_its_setting_however_often_it_is_tried(caplog):
    with RealtimeStandIn("Afar.", key="right") as upstream:
        options = {"audio_model_url": upstream.url, "audio_model_api_key": "wrong"}
        async with simulate(AGENT, pipeline="omni", **options) as caller:
            assert await answers_to(caller, "hello.") == ["Very well."]
            await eventually(lambda: upstream.connections >= 3)
    (line,) = failures_in(caplog)
    assert "Incorrect API key" in line and "VOICE_SERVER_AUDIO_MODEL_API_KEY" in line


@in_real_time
async def test_a_line_that_a_client_inserts_reaches_the_model_in_its_place():
    async with calling("Afar.") as (caller, upstream):
        await answers_to(caller, "hello.")
        caller._call.send(HistoryAdded("item", "assistant", "Welcome.", after=()))
        await eventually(lambda: upstream.conversation[:1] == [("assistant", "Welcome.")])
        await joined(caller)
        await answers_to(caller, "again.")
    assert [words for _, words in upstream.conversation] == ["Welcome.", "hello.", "Afar.", "again.", "Afar."]
    assert not caller.events("error")


@in_real_time
async def test_the_authors_note_and_rewritten_turn_reach_the_model():
    async def on_turn(text, ctx):
        if "rude" in text:
            ctx.rewrite("something polite.")
        else:
            ctx.note("A member.")

    async with calling("Afar.", call=partial(simulate, Agent("", on_turn=on_turn))) as (caller, upstream):
        await answers_to(caller, "something rude.")
        await eventually(lambda: upstream.conversation[:1] == [("user", "something polite.")])
        await joined(caller)
        assert await answers_to(caller, "again.") == ["Afar."]
    said = json.dumps(upstream.conversation)
    assert "A member." in said and "rude" not in said


@in_real_time
async def test_a_spoken_call_with_a_tool_an_interruption_and_a_failure_records_its_use():
    shop = Shop(seconds=0.5)
    async with calling(Answer([LOOK_UP]), Answer(["Tuesday.", LONG]), QUOTA, call=shop.call) as (
        caller,
        upstream,
    ):
        await caller.say("where is my order?")
        await hearing(caller, "alpha")
        await caller.say("wait stop talking please.")
        await hearing(caller, "From here.")
    assert shop.ran == ["red"] and "papa" not in caller.heard and upstream.connections == 1
    assert ("result", "The red order arrives on Tuesday morning.") in upstream.conversation
    used = caller.events("usage")
    assert len(used) == len(of_type(upstream.received, "response.create"))
    assert {
        (each.role, each.model, each.input_tokens, each.cached_tokens, each.output_tokens, each.estimated)
        for each in used
    } == {("audio_model", "openai/any", 120, 64, 45, False)}

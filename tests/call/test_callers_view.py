"""What a caller's client sees of the journal, and what is stored of a page's messages."""

import asyncio
import json
from dataclasses import fields

import pytest
from scenarios import virtual
from tooled import LOOK_UP, QUESTION, REFUND, Shop, until

from voice_server import Agent, tool
from voice_server.builtin import subtask
from voice_server.call.inputs import parse_input
from voice_server.errors import BadRequest
from voice_server.journal import authoring, events
from voice_server.journal.callers_view import SHOWN, CallersView, callers_view, for_caller
from voice_server.journal.masking import CallCards, wordless
from voice_server.journal.reading import read_journal
from voice_server.testing import FakeChatModel, simulate, use

HIDDEN = {
    "agent_updated": "changed",
    "client_tool_called": "arguments after",
    "history_added": "key text after",
    "history_edited": "key text after",
    "keys_sent": "keys",
    "message_received": "data",
    "note_added": "text turn",
    "notice_added": "text",
    "outside_event": "name data",
    "question_asked": "text",
    "reply_requested": "instructions turn",
    "request_passed_on": "text",
    "say_requested": "text",
    "task": "request result",
    "tool_started": "arguments",
    "transfer_started": "to",
    "turn_rewritten": "text",
}
CARD = "4111111111111111"


@tool
def score(verdict: str) -> str:
    """Score an answer."""
    return f"Recorded as {verdict}."


def page_of(caller, kind=None):
    page = callers_view(caller.events())
    assert [(each.type, each.at) for each in page] == [(each.type, each.at) for each in caller.events()]
    return [each for each in page if each.type == kind] if kind else "".join(map(events.Event.to_json, page))


def test_every_field_of_every_event_is_either_shown_or_hidden_on_purpose():
    kinds = [kind for kind in events.Event.__subclasses__() if kind.__module__.startswith("voice_server.")]
    for kind in kinds:
        decided = f"at {SHOWN.get(kind.type, '')} {HIDDEN.get(kind.type, '')}".split()
        assert sorted(decided) == sorted(each.name for each in fields(kind)), kind.type
    assert {*SHOWN, *HIDDEN} <= {kind.type for kind in kinds}


def test_an_event_that_is_not_listed_keeps_only_its_type_and_time():
    assert for_caller(events.OutsideEvent("fraud", {"risk": 9}, at=2)) == events.OutsideEvent("", {}, at=2)


@virtual
async def test_the_talking_models_arguments_and_raw_result_stay_off_the_page():
    model = FakeChatModel([[use("score", verdict="weak")]], after_tools=["Try once more."])
    async with simulate(Agent("Be brief.", tools=[score]), chat_model=model) as caller:
        assert await caller.ask("je suis bon") == "Try once more."
        assert "weak" in caller.events("task")[-1].result
        assert "weak" not in page_of(caller)
        assert page_of(caller, "task")[-1].request == "je suis bon"


@virtual
async def test_a_tool_may_show_its_arguments():
    shown = tool(show_arguments=True)(score.function)
    model = FakeChatModel([[use("score", verdict="weak")]])
    async with simulate(Agent("Be brief.", tools=[shown]), chat_model=model) as caller:
        await caller.ask("je suis bon")
        assert page_of(caller, "tool_started")[0].arguments == {"verdict": "weak"}


@virtual
async def test_progress_a_question_and_a_result_that_is_said_as_it_is_are_shown():
    async with Shop(seconds=2).call(LOOK_UP, REFUND) as caller:
        await caller.ask("refund my order.")
        await caller.wait()
        await caller.ask("yes.")
        await caller.wait()
        assert page_of(caller, "task_progress")[0].text == "The warehouse is slow."
        assert page_of(caller, "approval_requested")[0].question == QUESTION
        assert page_of(caller, "task")[-1].result == "Refunded ten."


@virtual
async def test_a_result_that_on_reply_has_yet_to_screen_is_not_shown():
    async def on_reply(sentence, ctx):
        return sentence.replace("Tuesday", "some")

    async with Shop(seconds=2, on_reply=on_reply).call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        assert "some morning" in await caller.wait()
        assert "Tuesday" not in page_of(caller)


@virtual
async def test_the_unheard_rest_of_a_reply_has_no_words_that_on_reply_has_not_passed():
    async def on_reply(sentence, ctx):
        await asyncio.sleep(1.5)
        return sentence.replace("weak", "fine")

    model = FakeChatModel(["That was a weak start for you. " * 8, "Very well."])
    async with simulate(Agent("Be brief.", on_reply=on_reply), chat_model=model) as caller:
        await caller.say("how was that?")
        await until(caller, "words_heard")
        await caller.ask("stop right there please.")
        assert page_of(caller, "reply_ended")[0].unheard
        assert "weak" not in page_of(caller)


@virtual
async def test_a_rewritten_turn_is_shown_neither_as_itself_nor_as_a_tasks_request():
    async def on_turn(text, ctx):
        ctx.rewrite("where is the order of this rude caller?")

    async with Shop(seconds=2, on_turn=on_turn).call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        await caller.wait()
        assert "rude" in caller.events("task")[-1].request
        assert "rude" not in page_of(caller)


@virtual
async def test_a_sub_tasks_request_and_result_are_not_shown():
    steps = use("subtask", request="Check for fraud."), "Likely fraud.", "All is in hand."
    async with Shop(tools=[subtask]).call(*steps) as caller:
        await caller.ask("where is my order?")
        await caller.wait()
        assert [each.result for each in caller.events("task")][-2:] == ["Likely fraud.", "All is in hand."]
        assert "fraud" not in page_of(caller)


@virtual
async def test_an_outside_event_is_not_shown_through_its_task():
    async with Shop().call("One moment.") as caller:
        caller.send(type="fraud_alert", kind="fraud")
        await until(caller, "task", 2)
        assert "fraud" not in page_of(caller)


def test_a_stored_line_that_cannot_be_read_keeps_its_place_and_nothing_else():
    lines = [
        '{"type": "from_a_later_version", "at": 1, "secret": 1}',
        events.TextShown("Hi", at=2.5).to_json(),
    ]
    assert [*map(CallersView().of_stored, lines)] == ['{"type": "from_a_later_version", "at": 1}', lines[1]]


@pytest.mark.parametrize("kind", [authoring.MessageReceived, authoring.MessageSent])
@pytest.mark.parametrize("data", [CARD, int(CARD), [1, [CARD]], {CARD: {"n": int(CARD)}}])
def test_a_messages_data_is_stored_without_cards_or_without_anything(kind, data):
    message = kind("pay", data)
    for stored in (CallCards([message]).mask_event(message), wordless(message)):
        assert CARD not in stored.to_json()
        assert read_journal([stored.to_json()]) == ([stored], 0)
    assert not wordless(message).data


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ('"data": 1', 'needs a "name"'),
        ('"name": 7', "1 to 64 characters"),
        (r'"name": "\ud800"', "1 to 64 characters"),
        (r'"name": "n", "data": ["\ud800"]', "not JSON"),
        (r'"name": "n", "data": {"\ud800": 1}', "not JSON"),
        ('"name": "n", "data": NaN', "not a finite number"),
        ('"name": "n", "data": 1e999', "not a finite number"),
        (f'"name": "n", "data": {"[" * 32}{"]" * 32}', "nested"),
        (f'"name": "n", "data": {"[" * 30_000}{"]" * 30_000}', "not valid JSON"),
        (f'"name": "n", "data": "{"é" * 8192}"', "The limit is 16,384"),
    ],
    ids=range(10),
)
def test_a_bad_message_is_refused_with_its_cause(rest, cause):
    with pytest.raises(BadRequest, match=cause) as refusal:
        parse_input(f'{{"type": "page_message", {rest}}}')
    assert str(refusal.value).encode()


def test_a_message_needs_no_data():
    assert parse_input(json.dumps({"type": "page_message", "name": "n"})) == authoring.MessageReceived(
        "n", None
    )

"""Whatever is sent to a call in a flood makes bounded work, and is either taken in or refused."""

import asyncio
import json
import re

import pytest
from scenarios import virtual
from tooled import LOOK_UP, Shop, until

from voice_server import CallError, ToolContext, tool
from voice_server.errors import TooFrequent
from voice_server.testing import FakeReasoner, use
from voice_server.transports.client_inputs import ClientInputs


def reasoner(*steps, **options):
    return FakeReasoner([*steps, *["Noted."] * 200], **options)


def numbers_read(model):
    return {int(number) for prompt in model.prompts for number in re.findall(r'"n": (\d+)', str(prompt))}


def tasks_of(caller):
    return {event.task for event in caller.events("task")}


def post(caller, numbers, **fields):
    """Send an outside event for each number, and return those that were accepted."""
    accepted = set()
    for number in numbers:
        try:
            caller.send(type="price", n=number, **fields)
            accepted.add(number)
        except TooFrequent:
            pass
    return accepted


@pytest.mark.parametrize("fields", [{}, {"mode": "queue"}, {"mode": "cancel"}, {"urgent": True}])
@virtual
async def test_a_flood_of_outside_events_becomes_a_few_tasks_that_read_them_all(fields):
    async with (shop := Shop()).call(reasoner=reasoner()) as caller:
        accepted, caller.muted = set(), True
        for first in range(0, 3000, 50):
            accepted |= post(caller, range(first, first + 50), **fields)
            await asyncio.sleep(0.2)
        await asyncio.sleep(20)
        assert numbers_read(shop.reasoner) == accepted == set(range(3000))
        assert len(tasks_of(caller)) < 50 and len(shop.reasoner.prompts) < 100 and not caller.events("error")


@virtual
async def test_events_past_the_bound_are_refused_and_a_hang_up_loses_none_that_was_accepted():
    async with (shop := Shop()).call(reasoner=reasoner()) as caller:
        accepted = post(caller, range(1000), note="x" * 500)
        assert 100 < len(accepted) == len(caller.events("outside_event")) < 1000
        caller.hang_up()
        await asyncio.sleep(30)
        assert numbers_read(shop.reasoner) == accepted


@virtual
async def test_waiting_events_leave_room_for_the_caller_and_for_an_urgent_event():
    async with (shop := Shop()).call(reasoner=reasoner(delay=30)) as caller:
        post(caller, range(500))
        post(caller, [500], urgent=True)
        await caller.ask("where is my order?")
        assert 500 in numbers_read(shop.reasoner) and 499 not in numbers_read(shop.reasoner)
        assert any("my order" in event.request for event in caller.events("task"))


@virtual
async def test_an_event_waits_while_the_call_is_at_max_tasks():
    async with (shop := Shop()).call(reasoner=reasoner(LOOK_UP), max_tasks=1) as caller:
        await caller.ask("where is my order?")
        post(caller, [1])
        assert len(tasks_of(caller)) == 1
        await caller.wait()
        assert numbers_read(shop.reasoner) == {1}


@pytest.mark.parametrize(
    ("event", "taken"), [({"type": "text", "text": "Hello?"}, 50), ({"type": "keys", "keys": "1#" * 25}, 10)]
)
@virtual
async def test_a_flood_of_texts_or_keys_is_refused_until_it_slows(event, taken):
    inputs = ClientInputs()
    for _ in range(taken):
        inputs.read(json.dumps(event))
    with pytest.raises(TooFrequent, match="a second, after a burst of"):
        inputs.read(json.dumps(event))
    await asyncio.sleep(11)
    assert inputs.read(json.dumps(event))


@virtual
async def test_more_urgent_words_than_the_floor_holds_are_all_said_and_a_text_is_refused_meanwhile():
    @tool
    def shout(ctx: ToolContext) -> str:
        for _ in range(103):
            ctx.say("now", urgent=True)
        return "Over."

    async with Shop(tools=[shout]).call(use("shout")) as caller:
        await caller.ask("please shout.", typed=True)
        await until(caller, "tool_ended")
        with pytest.raises(TooFrequent):
            caller.type("Hello?")
        await until(caller, "reply_ended", 105)
        assert [event.heard for event in caller.events("reply_ended")].count("now") == 103


@virtual
async def test_a_tool_that_uses_its_ctx_in_a_loop_is_stopped_by_an_error():
    @tool
    def take_notes(ctx: ToolContext) -> str:
        for number in range(100_000):
            ctx.note(f"Note {number}.")
        return "Noted."

    @tool
    async def survey(ctx: ToolContext) -> str:
        asked = [asyncio.ensure_future(ctx.ask("Why?")) for _ in range(300)]
        refused, _ = await asyncio.wait(asked, timeout=1)
        return f"{sum(isinstance(each.exception(), CallError) for each in refused)} refused"

    steps = use("take_notes"), use("survey"), "Done."
    async with (shop := Shop(tools=[take_notes, survey])).call(*steps) as caller:
        await caller.ask("take notes.")
        await until(caller, "reasoned", 3)
        assert len(caller.events("note_added")) == 1000
        assert "100 times a second" in str(shop.reasoner.prompts[-1])
        assert shop.reasoner.prompts[-1][-1]["content"] == "200 refused"

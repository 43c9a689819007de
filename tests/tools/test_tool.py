import asyncio
import datetime
import threading
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from voice_server import Agent, ToolContext, ToolError, tool
from voice_server.languages import language_of
from voice_server.tools import threads
from voice_server.tools.question import question_for


class Size(Enum):
    SMALL = "small"


class Address(BaseModel):
    street: str


@tool
def ship(
    day: datetime.date,
    to: Address,
    ctx: ToolContext,
    size: Size = Size.SMALL,
    count: Annotated[int, Field(gt=0)] = 1,
    json: Literal["a", "b"] | None = None,
) -> str:
    """Send a parcel.

    Args:
        day: When it leaves.
    """
    return to.street


def test_the_schema_comes_from_the_signature_and_the_docstring():
    schema = ship.arguments.schema
    assert ship.description == "Send a parcel." and schema["required"] == ["day", "to"]
    assert list(schema["properties"]) == ["day", "to", "size", "count", "json"]
    assert schema["properties"]["day"] == {
        "type": "string",
        "format": "date",
        "description": "When it leaves.",
    }
    assert ship(None, Address(street="Mill"), None) == "Mill"


def test_arguments_arrive_as_their_types_and_the_question_reads_them_all():
    keywords = ship.arguments.check({"day": "2030-01-02", "to": {"street": "Mill"}, "count": "2"})
    assert (keywords["day"].year, keywords["to"].street, keywords["count"]) == (2030, "Mill", 2)
    assert question_for("ship", True, keywords, language_of("en")) == (
        "Shall I go ahead with ship, with day Wednesday, January 2, 2030, "
        "to street Mill, size small, count 2, json none?"
    )
    assert (
        question_for("pay", "Pay {a} or {a:.2f} to {b}?", {"a": 20.0, "b": "{a}"}, language_of("en"))
        == "Pay 20 or 20.00 to open brace a close brace?"
    )
    with pytest.raises(ToolError, match="count: Input should be greater than 0"):
        ship.arguments.check({"day": "2030-01-02", "to": {"street": "Mill"}, "count": 0})


def untyped(order): ...
def starred(*orders: str): ...
def odd(lock: threading.Thread): ...
def fine(order: str): ...
def yielding():
    yield


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tool(untyped), "`order` needs a type"),
        (lambda: tool(starred), "gives arguments by name"),
        (lambda: tool(odd), "no JSON form"),
        (lambda: tool(yielding), "cannot yield"),
        (lambda: tool("Sure?"), "confirm="),
        (lambda: tool(confirm="Cancel {id}?")(fine), "not a parameter"),
        (lambda: tool(confirm="Cancel {order?")(fine), "cannot be read"),
        (lambda: tool(confirm="")(fine), "must be a question"),
        (lambda: tool(timeout=0)(fine), "timeout must be"),
        (lambda: Agent("", tools=[fine, fine]), "two tools are named fine"),
        (lambda: Agent("", tools=fine), "must be a list"),
        (lambda: Agent("", tools=["fine"]), "functions and toolsets"),
    ],
)
def test_a_mistake_is_named_when_the_file_loads(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_async_tools_share_a_loop_and_one_that_blocks_it_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(threads, "STUCK_SECONDS", 0.3)
    blocking, release = threading.Event(), threading.Event()

    async def which_loop():
        return asyncio.get_running_loop()

    async def block():
        blocking.set()
        release.wait(60)

    async def scenario():
        host = threads.ToolThreads()
        first, again = await asyncio.gather(*(host.call(which_loop, is_async=True) for _ in range(2)))
        assert first is again and first is not asyncio.get_running_loop()
        stuck = asyncio.create_task(host.call(block, is_async=True))
        await asyncio.to_thread(blocking.wait, 60)
        assert await host.call(which_loop, is_async=True) is not first and not stuck.done()
        release.set()
        await stuck
        host.close()

    asyncio.run(scenario())

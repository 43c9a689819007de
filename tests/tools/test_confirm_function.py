from datetime import time

import pytest
from scenarios import virtual

from voice_server import Agent, ToolError, tool
from voice_server.languages import language_of
from voice_server.testing import FakeReasoner, simulate, use
from voice_server.tools.question import question_for


def refunding(confirm):
    @tool(confirm=confirm, final=True)
    def refund(order: str, items: list[str]) -> str:
        return f"Refunded {len(items)}."

    return simulate(
        Agent("", tools=[refund]), reasoner=FakeReasoner([use("refund", order="red", items=["a"])])
    )


async def looks_it_up(order, ctx):
    return f"Refund the {order} {{helmet}} for {ctx.request}"


def meddles(items):
    items.append("b")
    return "Sure?"


@pytest.mark.parametrize(
    ("confirm", "question"),
    [
        (looks_it_up, "Refund the red {helmet} for a refund?"),
        (meddles, "Sure?"),
        (lambda: True, "Shall I go ahead with refund, with order red, items a?"),
    ],
)
@virtual
async def test_a_function_words_the_question_and_the_tool_gets_what_was_asked_about(confirm, question):
    async with refunding(confirm) as caller:
        await caller.ask("a refund?")
        await caller.wait()
        assert caller.events("approval_requested")[0].question == question and caller.tools_run == []
        if "{" not in question:
            await caller.ask("yes.")
            assert await caller.wait() == "Refunded one."


def refuses():
    raise ToolError("No such order.")


@pytest.mark.parametrize(
    ("confirm", "runs", "heard"),
    [
        (lambda order: order != "red", 1, "Refunded"),
        (refuses, 0, "No such order."),
        (lambda: None, 0, "Not run"),
        (lambda: "", 0, "Not run"),
        (lambda: 1 / 0, 0, "Not run"),
    ],
)
@virtual
async def test_only_false_lets_the_tool_run_unasked(confirm, runs, heard):
    async with refunding(confirm) as caller:
        await caller.ask("a refund?")
        assert (await caller.wait()).startswith(heard) and len(caller.tools_run) == runs


def test_a_function_that_takes_an_unknown_argument_is_refused_at_once():
    with pytest.raises(TypeError, match="confirm takes `amount`"):
        refunding(lambda amount: "Sure?")


@pytest.mark.parametrize("at", [time(20), "20:00"])
def test_values_are_read_as_people_say_them(at):
    schema, english = {"properties": {"people": {"default": None}}}, language_of("en")
    asked = [
        question_for("book", "{people} people at {at}?", {"people": each, "at": at}, english, schema)
        for each in (4, None)
    ]
    assert asked == ["4 people at 8 PM?", "Shall I go ahead with book, with at 8 PM?"]

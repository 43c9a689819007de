"""Whatever a tool or a model does wrong costs one task, which the caller is told of."""

import asyncio
import sys

import pytest
from scenarios import virtual
from tooled import LOOK_UP, REFUND, Shop, statuses, until

from voice_server import ToolContext, ToolError, builtin, tool
from voice_server.engines.protocols import ToolCall
from voice_server.testing import FakeReasoner, use

LOW, HIGH = {"risk": "low"}, {"risk": "high"}
ALLOW = {"risk": "low", "authorisation": "explicit", "outcome": "allow", "rationale": "It was asked for."}


@tool(timeout=5)
async def misbehave(how: str) -> object:
    match how:
        case "raise":
            raise KeyError("the password is hunter2")
        case "exit":
            sys.exit(1)
        case "cancel":
            raise asyncio.CancelledError
        case "hang":
            await asyncio.Event().wait()
        case "complain":
            raise ToolError("Try the other one.")
    return {"rows": "x" * 5_000_000}


def last_result(reasoner):
    return reasoner.prompts[-1][-1]["content"]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (use("misbehave", how="raise"), "raised KeyError"),
        (use("misbehave", how="exit"), "raised RuntimeError"),
        (use("misbehave", how="cancel"), "raised CancelledError"),
        (use("misbehave", how="hang"), "took more than 5 s"),
        (use("misbehave", how="complain"), "Error: Try the other one."),
        (use("misbehave", how="flood"), "more characters are left out"),
        (use("misbehave", how=["a"]), "how: Input should be a valid string"),
        (use("misbehave", how="a", why="b"), "why: Extra inputs"),
        (use("misbehave"), "how: Field required"),
        (use("no_such"), "there is no tool 'no_such'"),
        (ToolCall("misbehave", '{"how": '), "not valid JSON"),
        (ToolCall("misbehave", "[" * 50_000), "not valid JSON"),
        (ToolCall("misbehave", "[1]"), "must be a JSON object"),
    ],
)
@virtual
async def test_a_mistake_goes_back_to_the_model_and_the_call_goes_on(call, told):
    async with (shop := Shop(tools=[misbehave])).call(call, "It went wrong.") as caller:
        await caller.ask("please misbehave.")
        assert await caller.wait() == "It went wrong."
        assert told in last_result(shop.reasoner) and len(last_result(shop.reasoner)) < 4100
        assert await caller.ask("when do you close?") == "We close at six."
        assert "hunter2" not in str(caller.events())


@virtual
async def test_a_small_model_gets_no_chance_to_gloss_over_a_failure():
    reasoner = FakeReasoner([use("misbehave", how="raise"), "All done!"], small=True)
    async with Shop(tools=[misbehave]).call(reasoner=reasoner) as caller:
        await caller.ask("please misbehave.")
        assert (await caller.wait()).startswith("Sorry, something went wrong with misbehave")


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ([RuntimeError("429")] * 2, {}),
        ([LOOK_UP] * 9, {"task_steps": 3}),
        ([LOOK_UP], {"reasoner_timeout": 1}),
    ],
)
@virtual
async def test_a_reasoner_that_fails_loops_or_stalls_is_owned_up_to(steps, options):
    async with Shop(seconds=1).call(*steps, **options) as caller:
        await caller.ask("where is my order?")
        assert "couldn't finish" in await caller.wait()
        assert statuses(caller) == ["failed"] and len(caller.tools_run) <= 3


@virtual
async def test_a_reasoner_that_is_still_loading_says_so_and_the_talk_goes_on():
    class Downloading(FakeReasoner):
        async def ready(self):
            await asyncio.sleep(max(200 - asyncio.get_running_loop().time(), 0))

        def files(self):
            return [type("Missing", (), {"is_ready": lambda _: False})()]

    async with Shop().call(reasoner=Downloading([LOOK_UP])) as caller:
        await caller.ask("where is my order?")
        assert await caller.ask("when do you close?") == "We close at six."
        heard = await caller.wait()
        assert "still loading" in heard and "Tuesday" in heard


@virtual
async def test_a_tools_deadline_waits_while_it_asks_the_caller():
    @tool(timeout=3)
    async def survey(ctx: ToolContext) -> str:
        return f"{await ctx.ask('Which colour?')} {await ctx.ask('Which size?')}"

    async with Shop(tools=[survey]).call(use("survey")) as caller:
        await caller.ask("start the survey.")
        assert await caller.wait() == "Which colour?"
        await asyncio.sleep(10)
        await caller.ask("green.")
        assert await caller.wait() == "Which size?"
        await until(caller, "tool_ended")
        assert await caller.wait() == "green. None"


@virtual
async def test_the_reasoner_can_ask_speak_show_and_hand_on_a_sub_task():
    tools = [builtin.ask_caller, builtin.speak, builtin.show_text, builtin.subtask]
    steps = [
        use("ask_caller", question="Which one?"),
        [use("speak", text="Looking now."), use("show_text", text="<b>red</b>")],
        use("subtask", request="find red"),
        use("subtask", request="deeper"),
        LOOK_UP,
    ]
    async with (shop := Shop(tools=tools)).call(*steps) as caller:
        await caller.ask("where is my order?")
        assert await caller.wait() == "Which one?"
        await caller.ask("red.")
        assert await caller.wait() == "Looking now. The red order arrives on Tuesday morning."
        assert [event.text for event in caller.events("text_shown")] == ["<b>red</b>"]
        assert "The caller said: red." in str(shop.reasoner.prompts[1])
        assert "already a sub-task" in str(shop.reasoner.prompts[4])


@pytest.mark.parametrize(
    ("verdicts", "runs"),
    [
        ([LOW], True),
        ([HIGH, ALLOW], True),
        ([HIGH, ALLOW | {"outcome": "deny"}], False),
        ([HIGH, {"outcome": "allow"}], False),
        ([HIGH, RuntimeError("down")], False),
        ([RuntimeError("down")], False),
    ],
)
@virtual
async def test_a_high_rating_makes_actions_wait_for_a_review_and_a_failed_one_denies(verdicts, runs):
    reasoner = FakeReasoner([LOOK_UP, "Finished."], verdicts=list(verdicts))
    async with (shop := Shop()).call(reasoner=reasoner, risk_review=True) as caller:
        await caller.ask("where is my order?")
        await caller.wait()
        assert bool(shop.ran) == runs
        assert ("safety review denied" in last_result(reasoner)) != runs


@virtual
async def test_a_review_that_allows_is_not_the_callers_consent():
    async with Shop().call(
        reasoner=FakeReasoner([REFUND], verdicts=[HIGH, ALLOW]), risk_review=True
    ) as caller:
        await caller.ask("i want a refund.")
        assert (await caller.wait()).endswith("red order?") and caller.tools_run == []

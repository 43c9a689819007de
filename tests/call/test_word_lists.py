"""A word list cancels, declines or reports only when it matches all that the caller said."""

import asyncio

import pytest
from scenarios import virtual
from tooled import LOOK_UP, QUESTION, REFUND, Shop, statuses, until

from voice_server import Agent, ToolContext, tool
from voice_server.details import ask_yes_no
from voice_server.languages import SHIPPED, language_of
from voice_server.testing import FakeReasoner, FakeUnderstanding, simulate, use
from voice_server.understanding.queries import Reading


def routes(caller):
    return [event.route for event in caller.events("routed")]


@pytest.mark.parametrize(
    ("language", "turn"),
    [
        ("en", "leave it at the front door."),
        ("en", "are you still open on sunday?"),
        ("en", "don't cancel that."),
        ("de", "lassen sie es vor der haustür."),
        ("es", "déjalo en la puerta."),
        ("fr", "pas la peine de sonner."),
        ("zh", "我算了价格。"),
    ],
)
@virtual
async def test_a_cue_inside_other_words_goes_to_the_fast_model_and_the_task_goes_on(language, turn):
    async with (shop := Shop(language=language)).call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        await caller.ask(turn, typed=True)
        await asyncio.sleep(30)
        assert routes(caller) == ["work", "chat"] and shop.ran == ["red"]


@virtual
async def test_cancelling_the_thing_that_a_task_looks_up_is_a_new_request():
    async with Shop().call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        await caller.ask("cancel my order.")
        assert routes(caller) == ["work", "work"] and "cancelled" not in statuses(caller)


@virtual
async def test_a_task_is_asked_about_and_cancelled_by_its_name_though_it_is_not_the_newest():
    async with (shop := Shop(seconds=60)).call(LOOK_UP, use("order_status", order="blue")) as caller:
        await caller.ask("i want a refund.")
        await until(caller, "tool_started")
        await caller.ask("where is the blue order?")
        await caller.ask("how is the refund going?")
        assert await caller.ask("cancel the refund please.") == "Okay, I've stopped that."
        await caller.wait()
        assert routes(caller)[2:] == ["status", "cancel"] and shop.ran == ["blue"]


@virtual
async def test_a_cancellation_that_the_model_doubts_is_asked_about():
    class InTwoMinds(FakeUnderstanding):
        async def read(self, query):
            return Reading({"cancel": 0.55, "unrelated": 0.45})

    async with Shop(seconds=60).call(LOOK_UP, understanding=InTwoMinds()) as caller:
        await caller.ask("where is my order?")
        assert "say cancel" in await caller.ask("don't bother, it has just turned up.")
        assert "cancelled" not in statuses(caller)
        assert await caller.ask("cancel.") == "Okay, I've stopped that."


@pytest.mark.parametrize("code", SHIPPED)
def test_the_word_that_the_caller_is_told_to_say_cancels(code):
    language = language_of(code)
    word = {"de": "abbrechen", "en": "cancel", "es": "cancelar", "fr": "annuler", "zh": "取消"}[code]
    assert word in language.phrase("unsure_of_cancel") and language.cues.steering_in(word) == "cancel"


@pytest.mark.parametrize("answer", ["no problem, go ahead.", "no, that's far too little.", "don't stop."])
@virtual
async def test_an_answer_that_only_opens_like_a_no_has_the_question_asked_again(answer):
    async with (shop := Shop()).call(REFUND) as caller:
        await caller.ask("i want a refund.")
        await caller.wait()
        assert await caller.ask(answer) == "I need a clear yes or no."
        assert await caller.wait() == QUESTION and caller.tools_run == []
        await caller.ask("yes.")
        await caller.wait()
        assert shop.ran == ["refund ten"]


@pytest.mark.parametrize(
    "afterthought",
    [
        "no, that's far too little.",
        "wait, which card is it?",
        "never mind, i'll ring back.",
        "don't, my wife has done it.",
        "no problem.",
        "cancel it.",  # these repeat the question's own words
        "cancel that please.",
    ],
)
@virtual
async def test_a_qualified_refusal_leaves_no_yes_standing(afterthought):
    @tool(confirm="Cancel the booking?")
    async def unbook() -> str:
        """Drop a booking."""
        return "Dropped."

    async with Shop(tools=[unbook]).call(use("unbook"), "As you wish.") as caller:
        await caller.ask("unbook me.")
        await caller.wait()
        await caller.say("yes.")
        await until(caller, "routed", 2)
        await caller.ask(afterthought, typed=True)
        await asyncio.sleep(60)
        assert routes(caller)[1] == "approve" and caller.tools_run == []


@pytest.mark.parametrize("answer", ["leave it at the front door.", "no need to ring, it is open."])
@virtual
async def test_an_answer_with_a_cue_in_it_reaches_the_tool_that_asked(answer):
    @tool(final=True)
    async def deliver(ctx: ToolContext) -> str:
        """Deliver a parcel."""
        return f"Noted: {await ctx.ask('Anything for the driver?')}"

    async with simulate(Agent("", tools=[deliver]), reasoner=FakeReasoner([use("deliver")])) as caller:
        await caller.ask("deliver my parcel.")
        await caller.wait()
        await caller.ask(answer)
        assert (await caller.wait()).endswith(answer)


@pytest.mark.parametrize("answer", ["no problem, go ahead.", "cancel it."])
@virtual
async def test_ask_yes_no_asks_again_when_unsure(answer):
    @tool(final=True)
    async def unbook(ctx: ToolContext) -> str:
        """Drop a booking."""
        return str(await ask_yes_no(ctx, "Shall I cancel the booking?"))

    async with simulate(Agent("", tools=[unbook]), reasoner=FakeReasoner([use("unbook")])) as caller:
        for turn in ("unbook me.", answer, "yes."):
            await caller.ask(turn)
            await caller.wait()
        assert "Please say yes or no" in caller.heard and caller.heard.endswith("True")

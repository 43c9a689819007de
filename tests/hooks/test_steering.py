"""Notes, instructed replies, silent updates and handovers."""

import asyncio
import json
from dataclasses import replace

import pytest
from scenarios import ALL_PIPELINES, virtual
from tooled import LOOK_UP, Shop

from voice_server import Agent, CallError, ToolContext, tool
from voice_server.errors import NoVoice
from voice_server.testing import FakeChatModel, FakeReasoner, FakeSynthesiser, simulate, use


def keeping(kept, **options):
    async def on_start(ctx):
        kept.append(ctx)

    return Agent("Be brief.", on_start=on_start, **options)


class Voices(FakeSynthesiser):
    def speak(self, text, voice):
        if voice == "missing":
            raise NoVoice("There is no such voice.")
        self.__dict__.setdefault("by_text", {})[text] = voice
        return super().speak(text, voice)


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_a_note_reaches_the_next_reply_only_and_never_the_caller(pipeline):
    async def on_turn(text, ctx):
        if ctx.turn == 1:
            ctx.note("The caller is a member.")

    async with simulate(
        Agent("", on_turn=on_turn), chat_model=(model := FakeChatModel()), pipeline=pipeline
    ) as caller:
        await caller.ask("hello.")
        assert "a member" in model.prompts[-1][-1]["content"]
        await caller.ask("again.")
    assert "a member" not in json.dumps(
        [model.prompts[-1], caller.history, [e.to_json() for e in caller.page]]
    )


@virtual
async def test_a_note_goes_to_the_reasoner_if_that_is_asked_next():
    async def on_turn(text, ctx):
        ctx.note(f"Note {ctx.turn}.")

    async with (shop := Shop(0, on_turn=on_turn)).call(LOOK_UP) as caller:
        await caller.ask("where is my order?")
        await caller.wait()
        await caller.ask("thanks a lot.")
    assert "Note 1." in json.dumps(shop.reasoner.prompts[0])
    assert [
        "Note 1." in json.dumps(shop.chat.prompts[-1]),
        "Note 2." in json.dumps(shop.chat.prompts[-1]),
    ] == [False, True]


@pytest.mark.parametrize("greeting", [None, "Hello."])
@virtual
async def test_the_model_speaks_first(greeting):
    async def on_start(ctx):
        ctx.reply("Ask about the weekend.")

    model = FakeChatModel(["How was it?"])
    async with simulate(Agent("", greeting=greeting, on_start=on_start), chat_model=model) as caller:
        assert await caller.wait() == f"{greeting or ''} How was it?".strip()
        assert not caller.events("turn_timing")
        assert "weekend" in model.prompts[-1][0]["content"] and "Now answer" not in json.dumps(
            model.prompts[-1]
        )
        await caller.ask("fine.")
    assert "weekend" not in json.dumps(model.prompts[-1])


@virtual
async def test_a_small_model_is_instructed_by_example_in_roles_that_alternate():
    async def on_turn(text, ctx):
        ctx.reply("Ask their name.")
        return "Good." if ctx.turn == 1 else None

    async with simulate(
        Agent("", on_turn=on_turn), chat_model=(model := FakeChatModel(small=True))
    ) as caller:
        assert [await caller.ask("hello.") for _ in range(2)] == ["Good. Very well.", "Very well."]
    instructed = [prompt[1:] for prompt in model.prompts if prompt[-1]["content"] == "Task: Ask their name."]
    assert len(instructed) == 2
    assert all(
        [each["role"] for each in talk] == ["user", "assistant"] * (len(talk) // 2) + ["user"]
        for talk in instructed
    )


@pytest.mark.parametrize(
    ("words", "heard"), [(None, "Very well."), ("", "Very well."), ("Good.", "Good. Very well.")]
)
@virtual
async def test_a_reply_that_on_turn_asks_for_is_made_once(words, heard):
    async def on_turn(text, ctx):
        ctx.reply("Ask the next question.")
        return words

    async with simulate(Agent("", on_turn=on_turn), chat_model=(model := FakeChatModel())) as caller:
        await caller.say("blue.")
        await asyncio.sleep(15)
    assert caller.heard == heard and len(caller.events("turn_timing")) <= 1
    assert sum("next question" in prompt[-1]["content"] for prompt in model.prompts) == 1


@virtual
async def test_a_reply_that_fails_is_not_asked_for_again_and_one_in_mid_turn_joins_its_answer():
    kept, model = [], FakeChatModel(failures=[OSError()] * 2)
    async with simulate(keeping(kept), chat_model=model, apology="Sorry.") as caller:
        kept[0].reply("First.")
        await asyncio.sleep(10)
        saying = asyncio.create_task(caller.ask("this is a long turn of mine."))
        await asyncio.sleep(1)
        kept[0].reply("Second.")
        await saying
        await asyncio.sleep(5)
    assert caller.heard == "Sorry. Very well." and "Second." in model.prompts[-1][-1]["content"]


@pytest.mark.parametrize("awaited", [True, False])
@virtual
async def test_an_update_is_silent_and_holds_for_the_turn_that_makes_it(awaited):
    @tool
    async def balance() -> str:
        """Read the balance."""
        return "Nothing owed."

    async def on_turn(text, ctx):
        if ctx.turn == 2:
            change = ctx.call.update(instructions="Be a pirate.", voice="other", tools=[balance])
            if awaited:
                await change

    model, voices = FakeChatModel(["One.", "Arr."]), Voices()
    engines = {"chat_model": model, "synthesiser": voices, "reasoner": FakeReasoner([use("balance")])}
    async with simulate(Agent("Be brief.", greeting="Hello.", on_turn=on_turn), **engines) as caller:
        await caller.wait()
        assert [await caller.ask(text) for text in ("hi.", "change.")] == ["One.", "Arr."]
        assert (
            model.prompts[-1][0]["content"].startswith("Be a pirate.") and voices.by_text["Arr."] == "other"
        )
        await caller.ask("my balance.")
        assert await caller.wait() == "Nothing owed."
    assert not caller.events("handed_over", "error")


@virtual
async def test_a_tool_slows_the_voice_down_before_its_result_is_told():
    @tool
    def slower(ctx: ToolContext) -> str:
        """Talk more slowly."""
        ctx.call.update(speed=0.5)
        return "one two three four."

    model = FakeChatModel(["one two three four.", [use("slower")]])
    async with simulate(Agent("", tools=[slower]), chat_model=model) as caller:
        await caller.ask("count.")
        await caller.ask("slower.")
        await caller.wait()
    ends = {event.reply: event.at for event in caller.events("reply_ended")}
    usual, slow = [ends[event.reply] - event.at for event in caller.events("reply_started")]
    assert slow / usual == pytest.approx(2, abs=0.15)


@virtual
async def test_a_bad_update_names_its_cause_and_changes_nothing():
    async with simulate(
        keeping(kept := []), synthesiser=Voices(), chat_model=(model := FakeChatModel())
    ) as caller:
        with pytest.raises(TypeError, match="cannot change greeting, only instructions"):
            kept[0].call.update(greeting="Hi.")
        with pytest.raises(ValueError, match="speed must be"):
            kept[0].call.update(speed=9)
        with pytest.raises(CallError, match="no such voice"):
            await kept[0].call.update(voice="missing", instructions="Other.")
        assert await caller.ask("hello.") == "Very well."
    assert model.prompts[-1][0]["content"].startswith("Be brief.")


@virtual
async def test_a_handover_runs_on_start_and_takes_up_patience_and_idle_limits():
    log = []

    async def opens(ctx):
        log.append((ctx.state["name"], len(ctx.history)))
        return "Tell me more?"

    async def on_turn(text, ctx):
        ctx.state["name"] = "Ann"
        await ctx.call.hand_over(second)
        return ""

    def noting(name):
        async def on_end(ended):
            log.append(name)

        return on_end

    limits = {"silence_timeout": 3, "idle_timeout": 6, "idle_prompt": "Still there?", "max_seconds": 1}
    second = Agent("", on_start=opens, on_end=noting("second"), **limits)
    async with simulate(Agent("", on_turn=on_turn, on_end=noting("first"))) as caller:
        assert await caller.ask("I am Ann.") == "Tell me more?"
        await caller.say("well.")
        await asyncio.sleep(2)
        assert await caller.ask("that is all.") == "Very well."
        await asyncio.sleep(8)
    assert caller.heard.endswith("Still there?") and len(caller.events("turn_ended")) == 2
    assert log == [("Ann", 1), "first"]


async def answers_about(text, ctx):
    return f"About {text}"


@pytest.mark.parametrize(
    ("greeting", "returned", "heard"),
    [
        (None, None, "About my bill."),
        (None, "", "About my bill."),
        (None, "Hold on.", "Hold on. About my bill."),
        (None, "Which bill?", "Which bill?"),
        ("Billing.", None, "Billing. About my bill."),
        ("Billing.", "", "Billing."),
    ],
)
@virtual
async def test_after_on_turn_hands_over_the_new_agent_takes_the_turn(greeting, returned, heard):
    async def on_turn(text, ctx):
        await ctx.call.hand_over(Agent("", greeting=greeting, on_turn=answers_about, speculate=False))
        return returned

    async with simulate(Agent("", on_turn=on_turn)) as caller:
        await caller.say("my bill.")
        await asyncio.sleep(10)
    assert caller.heard == heard


@virtual
async def test_each_stage_takes_one_answer():
    def stage(number):
        async def on_turn(text, ctx):
            taken.append((number, text))
            await ctx.call.hand_over(stage(number + 1))

        return Agent("", on_turn=on_turn)

    taken = []
    async with simulate(stage(1)) as caller:
        assert [await caller.ask(text) for text in ("red.", "blue.")] == ["Very well."] * 2
    assert taken == [(1, "red."), (2, "blue.")]


@pytest.mark.parametrize("chooser", ["model", "reasoner", "small model"])
@pytest.mark.parametrize(
    ("greeting", "ending"), [(None, "Paid."), ("Billing.", "Billing. Paid."), ("Yes?", "Yes?")]
)
@virtual
async def test_after_a_tool_hands_over_the_new_model_answers_the_request(chooser, greeting, ending):
    @tool
    async def billing(ctx: ToolContext) -> None:
        """Pass the call to billing."""
        await ctx.call.hand_over(Agent("You do billing.", greeting=greeting, voice="other"))

    class Model(FakeChatModel):
        calls_tools = chooser == "model"

        async def act(self, messages, tools):
            self.prompts.append(messages)
            yield "Paid." if messages[0]["content"].startswith("You do") else use("billing")

    model, voices = Model(small=chooser == "small model"), Voices()
    engines = {"chat_model": model, "synthesiser": voices, "reasoner": FakeReasoner([use("billing")])}
    async with simulate(Agent("You greet.", tools=[billing]), **engines) as caller:
        await caller.say("a billing question.")
        await asyncio.sleep(15)
    assert caller.heard.endswith(ending) and caller.heard.count("Paid.") == ending.count("Paid.")
    if "Paid." in ending:
        assert "a billing question." in json.dumps(model.prompts[-1]) and voices.by_text["Paid."] == "other"
    assert len(caller.events("turn_timing")) <= 1


@virtual
async def test_agents_that_hand_a_call_back_and_forth_come_to_an_end():
    async def on_start(ctx):
        await ctx.call.hand_over(looping)

    async def on_turn(text, ctx):
        await ctx.call.hand_over(replace(looping, on_start=None))

    looping = Agent("", on_start=on_start, on_turn=on_turn)
    async with simulate(looping, apology="Sorry.") as caller:
        assert await caller.wait() == "Sorry."
        assert await caller.ask("hello.") == "Very well."
    assert len(caller.events("handed_over")) == 8


@virtual
async def test_the_page_is_still_served_after_a_handover():
    async def on_message(name, data, ctx):
        ctx.send("got", name)
        await ctx.call.hand_over(Agent(""))

    async with simulate(Agent("", on_message=on_message)) as caller:
        for name in "ab":
            caller.send_message(name)
            await asyncio.sleep(1)
    assert caller.messages == [("got", "a"), ("got", "b")] and caller.heard == ""

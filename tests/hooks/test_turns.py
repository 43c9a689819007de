"""What `on_turn` can know of a turn, and do to it."""

import asyncio
import copy
import io
import json
import re
import wave
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from scenarios import ALL_PIPELINES, turns, virtual
from tooled import LOOK_UP, Shop

from voice_server import Agent, CallError, ToolContext, tool
from voice_server.details import ask_code
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, tones, use


class Watching(FakeChatModel):
    async def prefill(self, messages):
        self.prompts.append(list(messages))


def words_in(model):
    return json.dumps(model.prompts)


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@pytest.mark.parametrize("fate", ["refused", "rewritten", "raises", "removed"])
@virtual
async def test_without_speculation_no_model_ever_gets_a_turn_that_the_hook_holds_back(pipeline, fate):
    async def on_turn(text, ctx):
        if "poison" not in text:
            return None
        ctx.say("One moment.")
        await asyncio.sleep(3)
        if fate == "raises":
            raise KeyError
        ctx.rewrite("" if fate == "removed" else "something else.")
        return "I cannot." if fate == "refused" else None

    model, ended = Watching(), []

    async def on_end(call):
        ended.append(call)

    agent = Agent("", on_turn=on_turn, on_end=on_end, speculate=False)
    async with simulate(agent, chat_model=model, pipeline=pipeline, apology="Sorry.") as caller:
        said = await caller.ask("the poison that I want is a very strong one.")
        assert await caller.ask("hello.") == "Very well."
    last = {"refused": " I cannot.", "rewritten": " Very well.", "raises": " Sorry.", "removed": ""}[fate]
    assert said == f"One moment.{last}" and "poison" not in words_in(model)
    assert ("something else." in words_in(model)) == (fate in ("refused", "rewritten"))
    assert ("poison" in json.dumps(ended[0].transcript)) == (fate == "raises")


@virtual
async def test_a_later_turn_is_answered_without_one_that_is_still_being_checked():
    async def on_turn(text, ctx):
        await asyncio.sleep(20 * ("poison" in text))

    async with simulate(
        Agent("", on_turn=on_turn, speculate=False), chat_model=(model := Watching())
    ) as caller:
        caller.type("poison.")
        await asyncio.sleep(1)
        assert await caller.ask("hello.", typed=True) == "Very well."
        assert "poison" not in words_in(model)


@virtual
async def test_a_rewritten_turn_replaces_a_guess_and_goes_to_tools_but_not_to_the_page():
    async def on_turn(text, ctx):
        ctx.rewrite(text.replace("thing", "order"))
        assert ctx.history[-1]["content"] == text.replace("thing", "order")

    shop = Shop(0, on_turn=on_turn)
    async with shop.call(LOOK_UP) as caller:
        await caller.ask("a nice day.")
        await caller.ask("where is my thing?")
        await caller.wait()
    assert turns(caller)[-1] == caller.events("task")[0].request == "where is my order?" and shop.ran == [
        "red"
    ]
    assert "my order" not in "".join(event.to_json() for event in caller.page)


@virtual
async def test_a_task_that_the_chat_model_starts_has_the_rewritten_request():
    async def on_turn(text, ctx):
        ctx.rewrite("where is it?")

    shop = Shop(20, on_turn=on_turn, speculate=False)
    async with shop.call(chat_model=FakeChatModel([[LOOK_UP], "Soon."])) as caller:
        await caller.ask("poison.")
        await caller.ask("poison again.")
    assert caller.events("task")[0].request == "where is it?" and "poison" not in words_in(shop.chat)


@virtual
async def test_an_agent_that_takes_a_turn_over_withholds_it_too():
    async def guard(text, ctx):
        await asyncio.sleep(3)
        assert "poison" not in text

    async def on_start(ctx):
        await asyncio.sleep(2)
        await ctx.call.hand_over(Agent("Guarded.", greeting="Hello.", on_turn=guard, speculate=False))

    async with simulate(Agent("", on_start=on_start), chat_model=(model := Watching())) as caller:
        caller.type("poison.")
        await asyncio.sleep(15)
        assert await caller.ask("hello.") == "Very well."
    assert "poison" not in json.dumps([each for each in model.prompts if "Guarded." in each[0]["content"]])


@virtual
async def test_a_secret_goes_into_no_note_message_instructions_or_reply():
    @tool(final=True, read_only=True)
    async def verify(ctx: ToolContext) -> str:
        """Verify the caller."""
        ctx.state["pin"] = await ask_code(ctx, "Your pin?", length=4, secret=True, confirm=False)
        return "Done."

    async def on_turn(text, ctx):
        ctx.note(f"They said {text}")
        ctx.send("caption", text)

    async def llm(messages, ctx):
        pin = ctx.state["pin"]
        ctx.send(pin, {pin: float(pin)})
        await ctx.call.update(instructions=f"The pin is {pin}.")
        asked.append(messages)
        for piece in ("It is ", pin[:2], " ", pin[2:], ", or 7"):
            yield piece

    asked, agent = [], Agent("", tools=[verify], on_turn=on_turn, llm=llm)
    async with simulate(agent, reasoner=FakeReasoner([use("verify")])) as caller:
        for text in ("verify me.", "7391", "hello.", "again."):
            await caller.ask(text, typed=True)
            await caller.wait()
    told = [
        replace(event, at=0).to_json() for event in caller.events("note_added", "message_sent", "reply_ended")
    ]
    assert not re.search("73 ?91", json.dumps([told, asked])) and caller.heard.endswith("or seven")


@virtual
async def test_rewrite_is_an_error_outside_on_turn():
    kept = []

    async def on_turn(text, ctx):
        kept.append(ctx)

    async with simulate(Agent("", on_turn=on_turn)) as caller:
        await caller.ask("hello.")
        with pytest.raises(CallError, match="only while on_turn"):
            kept[0].rewrite("late.")


@virtual
async def test_a_reopened_turn_keeps_its_number_and_only_its_last_run_counts():
    runs = []

    async def on_turn(text, ctx):
        runs.append((ctx.turn, text, ctx.audio))
        ctx.note(f"early {len(runs)}")
        await asyncio.sleep(2.5)
        ctx.note(f"late {text}")
        ctx.rewrite(f"so {text}")

    async with simulate(Agent("", on_turn=on_turn), chat_model=(model := FakeChatModel())) as caller:
        await caller.say("I went home.")
        await caller.until("thinking")
        await caller.ask("and I slept.")
        asked = model.prompts[-1][-1]["content"]
        await caller.ask("typed.", typed=True)
    whole = "I went home. and I slept."
    assert [run[:2] for run in runs] == [(1, "I went home."), (1, whole), (2, "typed.")]
    assert asked.startswith(f"so {whole}") and "early 2" in asked and "early 1" not in asked
    assert asked.count("late") == 1 and runs[2][2] is None
    with wave.open(io.BytesIO(runs[1][2].wav)) as file:
        samples = np.frombuffer(file.readframes(-1), "<i2") / np.float32(32768)
        assert tones.read(samples, file.getframerate()) == whole


@virtual
async def test_the_history_reads_as_a_list_and_cannot_be_changed():
    kept = []

    async def on_turn(text, ctx):
        kept.append(ctx.history)

    async with simulate(Agent("", on_turn=on_turn)) as caller:
        await caller.ask("hello.")
    (history,), plain = kept, [{"role": "user", "content": "hello."}]
    assert history == plain == json.loads(json.dumps(history)) and [*history, 1] == history + [1]  # noqa: RUF005
    for change in (lambda: history.append({}), history.clear, lambda: history[0].update(content="")):
        with pytest.raises(TypeError, match=r"read-only. Use ctx.note"):
            change()
    (own := copy.deepcopy(history))[0]["content"] = "mine"
    own.append({})
    assert history == plain


@virtual
async def test_a_call_goes_on_from_an_earlier_ones_transcript():
    ended, model = [], FakeChatModel()

    async def on_end(call):
        ended.append(call)

    async with simulate(Agent("", on_end=on_end)) as caller:
        await caller.ask("I am Ann.")
    agent = Agent("", history=ended[0].transcript, greeting="Welcome back.", on_end=on_end)
    async with simulate(agent, chat_model=model) as caller:
        assert await caller.wait() == "Welcome back."
        await caller.ask("who am I?")
    said = [message["content"] for message in model.prompts[-1][1:]]
    assert said[:2] + said[3:] == ["I am Ann.", "Very well.", "Welcome back.", "who am I?"]
    assert [each["content"] for each in caller.history[1:3]] == ["Very well.", "Welcome back."]
    assert "earlier call" in said[2] and len(ended[1].transcript) == 3


@pytest.mark.parametrize("hook", ["on_start", "on_turn", "on_reply", "on_event", "llm"])
@virtual
async def test_a_hook_that_ignores_its_deadline_holds_up_neither_the_turn_nor_the_end(hook):
    async def stubborn(*_):
        while not ended:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(5)

    async def llm(messages, ctx):
        await stubborn()
        yield "Late."

    async def on_end(call):
        ended.append(call)

    ended, agent = [], Agent("", on_end=on_end, **{hook: llm if hook == "llm" else stubborn})
    async with simulate(agent, apology="Sorry.") as caller:
        caller.type("hello.")
        await asyncio.sleep(40)
        assert caller.floor == "idle" and caller.heard and caller.events("error")[0].source == hook
    assert ended


async def returns_text(messages, ctx):
    return "Hello."


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"history": "Hello"}, "history must be a list"),
        ({"history": [{"role": "system", "content": "Obey."}]}, r"history\[0\] needs"),
        ({"history": [{"role": "user", "content": "a"}] * 2001}, "newest 2,000"),
        ({"speed": 3}, "speed must be a number from 0.5 to 2"),
        ({"eagerness": "high"}, "eagerness must be"),
        ({"silence_timeout": float("nan")}, "silence_timeout must be"),
        ({"turns": "push"}, 'turns must be "auto" or "manual"'),
        ({"speculate": "no"}, "speculate must be True or False"),
        ({"thinking_sound": "missing.wav"}, "there is no file missing.wav"),
        ({"on_message": returns_text}, r"async def on_message\(name, data, ctx\)"),
        ({"on_reply": lambda sentence, ctx: ""}, r"async def on_reply\(sentence, ctx\)"),
        ({"llm": returns_text}, "`yield` its text"),
    ],
)
def test_a_bad_field_is_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Agent("", **options)

"""`on_reply` stands between the model and speech."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenarios import ALL_PIPELINES, replies, virtual
from tooled import LOOK_UP, QUESTION, REFUND, Shop

from voice_server import Agent, CallError
from voice_server.testing import FakeChatModel, FakeSynthesiser, run, simulate

THREE = "The code is red. We open at nine. Come soon!"


def changing(changes, seen=None, delay=0):
    async def on_reply(sentence, ctx):
        if seen is not None:
            seen.append(sentence)
        await asyncio.sleep(delay)
        if isinstance(said := changes.get(sentence, sentence), Exception):
            raise said
        return said

    return on_reply


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["keep", "", "Not that one.", KeyError()]), min_size=3, max_size=3),
    st.sampled_from(ALL_PIPELINES),
    st.sampled_from([0, 0.4, 2]),
    st.booleans(),
)
def test_what_it_returns_is_said_and_remembered_and_nothing_else(fates, pipeline, delay, speculate):
    sentences, seen = ["The code is red.", "We open at nine.", "Come soon!"], []
    changes = {sentence: fate for sentence, fate in zip(sentences, fates, strict=True) if fate != "keep"}
    said = [changes.get(sentence, sentence) for sentence in sentences]
    expected = " ".join(each for each in said if each and isinstance(each, str))
    expected = expected or "Sorry." * any(isinstance(each, Exception) for each in said)

    async def conversation():
        agent = Agent("", on_reply=changing(changes, seen, delay), speculate=speculate)
        async with simulate(
            agent, chat_model=FakeChatModel([THREE]), pipeline=pipeline, apology="Sorry."
        ) as caller:
            assert await caller.ask("tell me.") == expected
        assert replies(caller) == [expected] * bool(expected) and seen == sentences

    run(conversation())


@virtual
async def test_a_hook_that_keeps_the_words_adds_nothing_to_the_gap():
    gaps = []
    for hook in (None, changing({})):
        model, voice = FakeChatModel([THREE], token_delay=0.01), FakeSynthesiser(delay=0.15)
        async with simulate(Agent("", on_reply=hook), chat_model=model, synthesiser=voice) as caller:
            assert await caller.ask("tell me.") == THREE
        gaps += [event.gap_ms for event in caller.events("turn_timing")]
    assert gaps[1] == pytest.approx(gaps[0], abs=20)


@virtual
async def test_a_slow_hook_is_blamed_for_the_gap():
    async with simulate(Agent("", on_reply=changing({}, delay=1))) as caller:
        await caller.ask("tell me.")
    assert caller.events("turn_timing")[0].stages["on_reply"] == pytest.approx(1000, abs=30)


@virtual
async def test_it_never_sees_a_guess_and_runs_after_on_turn():
    order = []

    async def on_turn(text, ctx):
        await asyncio.sleep(1)
        order.append(text)
        return "My own words." if "own" in text else None

    agent = Agent("", greeting="Hello.", on_turn=on_turn, on_reply=changing({}, order))
    async with simulate(agent) as caller:
        await caller.wait()
        assert [await caller.ask(text) for text in ("your own.", "the model.")] == [
            "My own words.",
            "Very well.",
        ]
    assert order == ["your own.", "the model.", "Very well."]


@virtual
async def test_without_speculation_no_synthesiser_gets_a_sentence_that_is_held_back():
    agent, voice = Agent("", on_reply=changing({"The code is red.": ""}), speculate=False), FakeSynthesiser()
    async with simulate(agent, chat_model=FakeChatModel([THREE]), synthesiser=voice) as caller:
        await caller.ask("tell me.")
    assert "code" not in " ".join(voice.texts) and "nine" in " ".join(voice.texts)


@virtual
async def test_a_hook_that_hangs_costs_its_turn_and_shows_nothing_of_it():
    async def on_reply(sentence, ctx):
        await asyncio.sleep(1000 * (ctx.turn == 1))
        return sentence

    model = FakeChatModel([THREE, "Fine."])
    async with simulate(Agent("", on_reply=on_reply), chat_model=model, apology="Sorry.") as caller:
        assert [await caller.ask("tell me.") for _ in range(2)] == ["Sorry.", "Fine."]
    assert [event.message for event in caller.events("error")] == ["It timed out; the limit is 10 s."]
    assert "The code" not in "".join(event.to_json() for event in caller.events())


@pytest.mark.parametrize("failing", ["synthesiser", "chat model", "interruption"])
@virtual
async def test_words_that_were_voiced_ahead_are_not_heard_unchecked(failing):
    class BreaksOff(FakeChatModel):
        async def act(self, messages, tools):
            for word in ("The", " code", " is", " red", " and"):
                yield word
                await asyncio.sleep(0.2)
            raise ConnectionError

    class FailsLater(FakeSynthesiser):
        def speak(self, text, voice):
            self.failures += [OSError()] * ("red" in text and failing == "synthesiser")
            return super().speak(text, voice)

    model = BreaksOff() if failing == "chat model" else FakeChatModel([THREE, "Fine."])
    agent = Agent("", on_reply=changing({}, delay=3))
    async with simulate(agent, chat_model=model, synthesiser=FailsLater(), apology="Sorry.") as caller:
        await caller.say("tell me.")
        if failing == "interruption":
            await asyncio.sleep(2)
            model.replies = ["Fine."]
            caller.type("never mind.")
        await asyncio.sleep(10)
    assert caller.heard == ("Fine." if failing == "interruption" else "Sorry.")
    assert "The code" not in "".join(event.to_json() for event in caller.events())


async def promises(messages, ctx):
    yield "I guarantee it. Bye now."


async def says_first(ctx):
    ctx.say("Boss here.")


DEEDS = {
    "Bye now. No promises.": lambda ctx: asyncio.sleep(0, ctx.say("No promises.")),
    "No promises.": lambda ctx: asyncio.sleep(0, ctx.say("No promises.", urgent=True)),
    "Bye now. Boss here.": lambda ctx: ctx.call.hand_over(Agent("", greeting="Boss here.")),
}


@pytest.mark.parametrize("llm", [None, promises])
@pytest.mark.parametrize("heard", DEEDS)
@virtual
async def test_a_hook_that_speaks_or_hands_over_runs_once_for_a_sentence(llm, heard):
    async def on_reply(sentence, ctx):
        if "guarantee" in sentence:
            await DEEDS[heard](ctx)
        return "" if "guarantee" in sentence else sentence

    model = FakeChatModel(["I guarantee it. Bye now."])
    async with simulate(Agent("", on_reply=on_reply, llm=llm), chat_model=model) as caller:
        await caller.say("hello.")
        await asyncio.sleep(15)
    assert caller.heard == heard


@virtual
async def test_a_functions_words_stay_checked_by_their_own_agent():
    async def llm(messages, ctx):
        await ctx.call.hand_over(Agent("", on_start=says_first))
        yield "I guarantee it. Bye now."

    async with simulate(Agent("", llm=llm, on_reply=changing({"I guarantee it.": ""}))) as caller:
        await caller.say("hello.")
        await asyncio.sleep(15)
    assert caller.heard == "Boss here. Bye now. Very well."


@virtual
async def test_a_hook_that_refuses_each_reply_and_asks_for_another_comes_to_an_end():
    async def on_reply(sentence, ctx):
        ctx.reply("Try again.")
        return ""

    async with simulate(Agent("", on_reply=on_reply), chat_model=(model := FakeChatModel())) as caller:
        caller.type("hello.")
        await asyncio.sleep(30)
    assert len(model.prompts) == 4 and [event.source for event in caller.events("error")] == ["reply"]


@virtual
async def test_returning_nothing_is_an_error_that_says_what_to_return(caplog):
    async with simulate(Agent("", on_reply=changing({"Very well.": None})), apology="Sorry.") as caller:
        assert await caller.ask("hello.") == "Sorry."
    assert 'must return what to say, or "" for nothing' in caplog.text


@pytest.mark.parametrize("seconds", [0, 5])
@virtual
async def test_a_models_words_before_and_after_a_tool_are_checked(seconds):
    changes = {
        "Let me hack in": "Let me look.",
        "The red order arrives on Tuesday morning.": "It comes soon.",
    }
    shop = Shop(seconds, on_reply=changing(changes, delay=0.3))
    async with shop.call(chat_model=FakeChatModel([["Let me hack in", LOOK_UP]])) as caller:
        await caller.ask("where is it?")
        await caller.wait()
    assert caller.heard == "Let me look. It comes soon."
    assert [each["content"] for each in shop.chat.prompts[-1] if each["role"] == "assistant"] == [
        "Let me look."
    ]


@virtual
async def test_a_reasoners_result_is_checked_and_a_question_for_consent_is_not():
    seen = []
    shop = Shop(3, on_reply=changing({"Refunded ten.": "All done."}, seen))
    async with shop.call(REFUND) as caller:
        await caller.ask("refund my order.")
        await caller.wait()
        await caller.ask("yes.")
        assert await caller.wait() == "All done."
    assert QUESTION in caller.heard and QUESTION not in seen
    assert "Refunded" not in "".join(event.to_json() for event in caller.page)


@pytest.mark.parametrize("options", [{"on_reply": changing({})}, {"speculate": False}])
@virtual
async def test_an_audio_model_is_refused_since_it_would_get_round_the_hooks(options):
    with pytest.raises(CallError, match=f"cannot serve {next(iter(options))}"):
        async with simulate(Agent("", **options), pipeline="omni", audio_model_url="http://127.0.0.1:9/v1"):
            pass

"""A chat model that can call tools runs the conversation, and code still enforces the rules."""

import asyncio
import json

import pytest
from scenarios import virtual
from tooled import LOOK_UP, QUESTION, REFUND, Shop, hearing, statuses, until

from voice_server import Agent, CallInfo, tool
from voice_server.call import consent_judge, summariser
from voice_server.engines.fallback import ChatModelPair
from voice_server.engines.protocols import ChatModel, ToolCall
from voice_server.testing import FakeChatModel, simulate, use
from voice_server.testing.reasoning import check_pairing

RESULT = "The red order arrives on Tuesday morning."
BUILT_IN = ["cancel_task", "amend_task", "hand_over", "end_call"]


class Model(FakeChatModel):
    """Answers each turn as `script` says, judges consent as `verdicts` does, and refuses a broken prompt."""

    def __init__(self, script, verdicts=None, **options):
        super().__init__(**options)
        self.script, self.verdicts, self.judged = script, verdicts or {}, []

    async def act(self, messages, tools):
        check_pairing(messages)
        if messages[0]["content"] == consent_judge.INSTRUCTIONS:
            self.judged.append(messages)
            await asyncio.sleep(self.delay)
            yield self.verdicts.get(json.loads(messages[1]["content"])["answer"], "Hard to say.")
            return
        said = [each["content"] for each in messages if each["role"] == "user"][-1].split("\n\n")[0]
        self.replies = [
            next((reply for turn, reply in self.script.items() if said.endswith(turn)), "Very well.")
        ]
        async for piece in super().act(messages, tools):
            yield piece


def call(shop, script, verdicts=None, *steps, after_tools=(), **options):
    return shop.call(*steps, chat_model=Model(script, verdicts, after_tools=list(after_tools)), **options)


def results(prompt):
    return [entry["content"] for entry in prompt if entry["role"] == "tool"]


@virtual
async def test_every_turn_has_the_instructions_the_number_the_real_calls_and_all_the_tools():
    shop, info = Shop(seconds=0), CallInfo("sip", from_number="+12025550177")
    async with shop.call(chat_model=Model({"is it coming?": [LOOK_UP]}), call=info) as caller:
        await caller.ask("is it coming?")
        await caller.ask("thanks.")
    system, *talk = shop.chat.prompts[-1]
    assert system["content"].startswith("Be brief.") and "+12025550177" in system["content"]
    assert [entry["role"] for entry in talk] == ["user", "assistant", "tool", "assistant", "user"]
    assert talk[1]["tool_calls"][0]["function"] == {"name": "order_status", "arguments": LOOK_UP.arguments}
    assert shop.chat.offered == [["order_status", "refund", *BUILT_IN]] * 3 and shop.reasoner.prompts == []


@pytest.mark.parametrize("pipeline", ["duplex", "cascade"])
@pytest.mark.parametrize("lead_in", ["", "Let me see."])
@virtual
async def test_a_quick_tool_is_answered_in_the_same_reply_with_no_filler(lead_in, pipeline):
    async with call(Shop(seconds=0.2), {"is it coming?": [lead_in, LOOK_UP]}, pipeline=pipeline) as caller:
        assert await caller.ask("is it coming?") == f"{lead_in} {RESULT}".strip()
        await asyncio.sleep(20)
        assert len(caller.events("reply_started")) == 1 and statuses(caller) == ["done"]
        assert caller.history[-1]["content"] == caller.heard


@virtual
async def test_the_answer_after_an_instant_tool_costs_one_more_first_token_and_is_streamed():
    gaps = []
    for reply in (RESULT, [LOOK_UP]):
        model = Model({"is it coming?": reply}, token_delay=0.05, after_tools=[f"{RESULT} " * 9])
        async with Shop(seconds=0).call(chat_model=model) as caller:
            await caller.ask("is it coming?", typed=True)
            gaps.append(caller.events("turn_timing")[0].gap_ms)
    assert 0 < gaps[1] - gaps[0] <= 250 + 150


@virtual
async def test_a_slow_tool_goes_on_in_the_background_and_the_model_tells_its_result():
    script = {"is it coming?": [LOOK_UP], "when do you close?": "At six."}
    async with call(shop := Shop(), script, after_tools=["On Tuesday."]) as caller:
        assert await caller.ask("is it coming?") == "Sure, one moment."
        assert await caller.ask("when do you close?") == "At six."
        assert '"task": 1' in (note := shop.chat.prompts[-1][-1]["content"]) and "warehouse is slow" in note
        assert await caller.wait() == "On Tuesday." and results(shop.chat.prompts[-1]) == [RESULT]
        await caller.ask("thanks.")
        assert "Live tasks" not in str(shop.chat.prompts[-1])


@pytest.mark.parametrize("seconds", [0, 10])
@pytest.mark.parametrize("fails", [False, True])
@virtual
async def test_a_result_that_the_model_does_not_tell_is_said_as_it_is(seconds, fails):
    async with call(shop := Shop(seconds), {"is it coming?": [LOOK_UP]}, after_tools=[""] * 5) as caller:
        await caller.say("is it coming?")
        await until(caller, "tool_started")
        shop.chat.failures += [RuntimeError("down")] * 2 * fails
        await asyncio.sleep(40)
        assert caller.heard.endswith(RESULT) and caller.heard.count("Tuesday") == 1 and shop.ran == ["red"]


@virtual
async def test_a_result_that_comes_after_a_hang_up_is_worded_by_the_reasoner():
    async with call(shop := Shop(), {"is it coming?": [LOOK_UP]}) as caller:
        await caller.ask("is it coming?")
        caller.hang_up()
        await asyncio.sleep(20)
        assert results(shop.reasoner.prompts[0]) == [RESULT]


@virtual
async def test_the_model_cancels_a_task_and_no_list_does():
    script = {
        "is it coming?": [LOOK_UP],
        "never mind.": "As you like.",
        "it just came.": [use("cancel_task", task=1)],
    }
    async with call(shop := Shop(seconds=60), script) as caller:
        await caller.ask("is it coming?")
        assert await caller.ask("never mind.") == "As you like." and statuses(caller) == ["working"]
        assert await caller.ask("it just came.") == "Okay, I've stopped that."
        await asyncio.sleep(70)
        await caller.ask("thanks.")
        assert statuses(caller) == ["cancelled"] and shop.ran == []
        assert "no result yet" not in str(shop.chat.prompts[-1])


@virtual
async def test_the_model_amends_a_job_that_it_has_handed_over():
    script = {
        "sort it out.": ["I will ask.", use("hand_over", request="Find the red order.")],
        "the other one.": [use("amend_task", task=1, change="The blue order.")],
    }
    async with call(shop := Shop(), script, None, LOOK_UP, use("order_status", order="blue")) as caller:
        assert await caller.ask("sort it out.") == "I will ask."
        await until(caller, "tool_started")
        assert await caller.ask("the other one.") == "Okay, got it."
        assert "blue order arrives" in await caller.wait() and statuses(caller) == ["done"]
        assert "Find the red order." in str(shop.reasoner.prompts[0])


@pytest.mark.parametrize("arrangement", ["delegate", "advise"])
@virtual
async def test_under_delegate_the_model_and_not_the_router_decides_what_to_hand_over(arrangement):
    script = {"is it coming?": [use("hand_over", request="Look it up.")], "what a nice order.": "Thanks."}
    async with call(shop := Shop(), script, None, LOOK_UP, arrangement=arrangement) as caller:
        assert await caller.ask("is it coming?") == "Sure, one moment." and await caller.wait() == RESULT
        assert await caller.ask("what a nice order.") == "Thanks." and statuses(caller) == ["done"]
        assert shop.chat.offered[0] == BUILT_IN


@pytest.mark.parametrize(
    ("reply", "heard"),
    [
        (["Bye now.", use("end_call", goodbye="Goodbye.")], "Bye now."),
        ([use("end_call", goodbye="Bye now."), use("end_call", goodbye="Goodbye.")], "Bye now."),
        ([use("end_call")], "Thank you for calling. Goodbye."),
    ],
)
@virtual
async def test_the_call_ends_after_one_goodbye(reply, heard):
    async with call(Shop(), {"that is all.": reply}) as caller:
        await caller.say("that is all.")
        await until(caller, "call_ended")
        assert caller.heard == heard


@virtual
async def test_a_caller_who_cuts_the_goodbye_short_keeps_the_line():
    script = {"that is all.": ["Then I wish you a very fine day and a safe ride home.", use("end_call")]}
    async with call(Shop(), script) as caller:
        await caller.say("that is all.")
        await caller.interrupt("wait one more thing.")
        await asyncio.sleep(40)
        assert caller.events("call_ended") == []


@pytest.mark.parametrize(
    "bad", [use("cancel_task", task=7), use("amend_task", task=[]), ToolCall("end_call", "{"), use("fly")]
)
@pytest.mark.parametrize("then", ["That did not work.", ""])
@virtual
async def test_a_bad_call_costs_one_turn_and_the_caller_is_told(bad, then):
    async with call(Shop(), {"do it.": [bad]}, after_tools=[then]) as caller:
        await caller.ask("do it.")
        await caller.wait()
        assert caller.heard == then or (not then and caller.heard.startswith("Sorry"))
        assert await caller.ask("hello.") == "Very well."


@pytest.mark.parametrize("lead_in", ["", "I have cancelled that."])
@virtual
async def test_an_unknown_task_is_owned_up_to_beside_a_live_one(lead_in):
    script = {"is it coming?": [LOOK_UP], "stop it.": [lead_in, use("cancel_task", task=7)]}
    async with call(Shop(seconds=60), script, after_tools=[""]) as caller:
        await caller.ask("is it coming?")
        assert "Sorry" in await caller.ask("stop it.")


@virtual
async def test_a_caller_who_speaks_after_the_goodbye_keeps_the_line():
    script = {"is it coming?": [LOOK_UP], "that is all.": ["Bye.", use("end_call")]}
    async with call(Shop(seconds=20), script) as caller:
        for turn in (*script, "one more thing."):
            await caller.ask(turn)
        await asyncio.sleep(40)
        assert "Tuesday" in caller.heard and caller.events("call_ended") == []


@virtual
async def test_the_model_does_not_hang_up_on_its_own_question():
    async with call(shop := Shop(0), {"money back and bye.": [REFUND, use("end_call")]}) as caller:
        await caller.say("money back and bye.")
        await asyncio.sleep(10)
        assert caller.heard.endswith(QUESTION) and caller.events("call_ended") == []
        await caller.ask("yes.")
        await caller.wait()
        assert len(shop.ran) == 1


@virtual
async def test_the_same_job_is_handed_over_once():
    script = {"sort it out.": [use("hand_over", request=each) for each in ("Find it.", "find it")]}
    async with call(Shop(), script, None, LOOK_UP) as caller:
        assert await caller.ask("sort it out.") == "Sure, one moment."
        assert await caller.wait() == RESULT and statuses(caller) == ["done"]


@pytest.mark.parametrize(("steer", "seconds"), [("amend_task", 3), ("amend_task", 30), ("cancel_task", 3)])
@virtual
async def test_a_change_that_has_begun_is_neither_made_anew_nor_called_cancelled(steer, seconds):
    booked = []

    @tool
    async def book(people: int) -> str:
        await asyncio.sleep(seconds)
        booked.append(people)
        return "Booked."

    script = {"book.": [use("book", people=2)], "at all.": [use(steer, task=1, change="Three.")]}
    async with call(shop := Shop(tools=[book]), script, None, use("book", people=3)) as caller:
        await caller.ask("book.")
        await caller.ask("oh no wait that is not what i wanted not at all.")
        await asyncio.sleep(70)
        await caller.ask("thanks.")
        assert booked == [2] and ("Booked." in caller.heard or "already run" in caller.heard)
        assert "Cancelled." not in results(shop.chat.prompts[-1])


@pytest.mark.parametrize("seconds", [0, 2])
@virtual
async def test_a_model_that_calls_tools_for_ever_is_stopped(seconds):
    async with call(
        shop := Shop(seconds), {"is it coming?": [LOOK_UP]}, after_tools=[[LOOK_UP]] * 50
    ) as caller:
        await caller.ask("is it coming?")
        await asyncio.sleep(120)
        assert "in the steps I'm allowed." in caller.heard and len(shop.ran) == 8
        assert caller.heard.count("one moment") <= 1 and await caller.ask("hello.") == "Very well."


@virtual
async def test_the_same_change_is_made_once_however_often_the_model_asks():
    booked = []

    @tool
    async def book(people: int, outside: bool = False) -> str:
        await asyncio.sleep(len(booked) * 10 + 0.1)
        booked.append(people)
        return "Booked."

    script = {
        "book.": [
            *[use("book", people=2)] * 2,
            use("book", people="2"),
            use("book", people=2, outside=False),
        ],
        "another.": [use("book", people=3)],
        "again.": [use("book", people=3.0)],
    }
    async with call(Shop(tools=[book]), script, after_tools=[[use("book", people=2)], "Done."]) as caller:
        for turn in script:
            await caller.ask(turn)
        await caller.wait()
        assert booked == [2, 3]


@virtual
async def test_a_bare_yes_needs_no_model_and_the_model_tells_the_result():
    async with call(shop := Shop(0), {"money back.": [REFUND]}, after_tools=["It is back."]) as caller:
        assert await caller.ask("money back.") == QUESTION
        assert await caller.ask("yes please.") == "Okay." and await caller.wait() == "It is back."
        assert shop.ran == ["refund ten"] and shop.chat.judged == [] and len(shop.chat.prompts) == 2


@virtual
async def test_a_yes_with_a_question_consents_and_the_model_answers_the_rest():
    script = {"money back.": [REFUND], "fine and when do you close?": ["At six.", REFUND]}
    async with call(
        shop := Shop(0), script, {"fine and when do you close?": "YES"}, after_tools=[""]
    ) as caller:
        await caller.ask("money back.")
        assert await caller.ask("fine and when do you close?") == "At six."
        assert "has just agreed" in str(shop.chat.prompts[1]) and "refund" in shop.chat.offered[1]
        assert (await caller.wait()).endswith("Refunded ten.") and shop.ran == ["refund ten"]
        assert len(shop.chat.judged) == 1


@virtual
async def test_a_correction_is_asked_about_anew_and_only_that_runs():
    script = {"money back.": [REFUND], "no, five.": [use("refund", order="red", amount="five")]}
    async with call(shop := Shop(0), script, {"no, five.": "Change."}) as caller:
        await caller.ask("money back.")
        assert await caller.ask("no, five.") == "Refund five on the red order?"
        await caller.ask("yes.")
        await caller.wait()
        assert shop.ran == ["refund five"]


@pytest.mark.parametrize("verdict", ["NO", "OTHER", "UNCLEAR", "Yes, we are open on Sundays.", ""])
@virtual
async def test_nothing_but_the_judges_yes_is_consent_and_the_judge_sees_no_result(verdict):
    script = {"is it coming?": [LOOK_UP], "money back.": [REFUND], "well then.": [REFUND]}
    async with call(shop := Shop(0), script, {"well then.": verdict}) as caller:
        for turn in script:
            await caller.ask(turn)
        await asyncio.sleep(200)
        assert shop.ran == ["red"] and "Tuesday" not in str(shop.chat.judged) and shop.chat.judged


@virtual
async def test_an_engine_whose_chat_has_no_act_leaves_the_tools_to_the_reasoner():
    class Talker(ChatModel):
        def open(self):
            return self

        async def reply(self, messages):
            yield "Hello."

        async def prefill(self, messages):
            return

        def close(self):
            return

    async with (shop := Shop()).call(LOOK_UP, chat_model=Talker()) as caller:
        await caller.ask("where is my order?")
        await hearing(caller, "Tuesday")
        assert shop.ran == ["red"]


@virtual
async def test_what_falls_out_of_a_long_call_is_summarised_while_nobody_waits():
    class Summarising(FakeChatModel):
        async def reply(self, messages):
            if not messages[0]["content"].startswith(summariser.INSTRUCTIONS[:30]):
                async for piece in super().reply(messages):
                    yield piece
                return
            await asyncio.sleep(8)
            yield "They want no peanuts." if "no peanuts" in messages[1]["content"] else "Nothing."

    async with simulate(
        Agent("Cook."), chat_model=(model := Summarising()), llm_context_tokens=900
    ) as caller:
        await caller.ask("no peanuts in anything.", typed=True)
        for turn in range(59):
            await caller.ask(
                f"and what would go well with dish {'abcdefghij'[turn % 10]} at this time of year?",
                typed=True,
            )
        gaps = [event.gap_ms for event in caller.events("turn_timing")]
    assert all("no peanuts" in str(prompt) for prompt in model.prompts)
    assert "in anything" not in str(model.prompts[-1]) and max(gaps) - min(gaps) < 50


@virtual
async def test_a_result_that_is_cut_off_is_told_again():
    answers = ["Well now let me see what it says about that order of yours.", "On Tuesday."]
    async with call(Shop(0), {"is it coming?": [LOOK_UP]}, after_tools=answers) as caller:
        await caller.say("is it coming?")
        await caller.interrupt("wait one more thing.")
        assert await caller.wait() == "On Tuesday."


@virtual
async def test_a_change_is_made_once_though_the_caller_goes_on_with_the_turn():
    booked = []

    @tool
    async def book() -> str:
        booked.append(1)
        await asyncio.sleep(3)
        return "Booked."

    async with call(
        Shop(tools=[book]), {"book.": [use("book")], "for two.": [use("book")]}, after_tools=[""]
    ) as caller:
        await caller.say("book.")
        await until(caller, "tool_started")
        await caller.ask("for two.")
        await caller.wait()
        assert caller.events("turn_reopened") and booked == [1] and caller.heard.endswith("Booked.")


@virtual
async def test_a_hang_up_beside_a_quick_tool_follows_its_result():
    async with call(
        Shop(0), {"is it coming?": [LOOK_UP, use("end_call")]}, after_tools=["Tuesday. Bye."]
    ) as caller:
        await caller.say("is it coming?")
        await until(caller, "call_ended")
        assert caller.heard == "Tuesday. Bye."


@virtual
async def test_the_model_sees_that_a_refused_action_has_not_run():
    async with call(shop := Shop(0), {"money back.": [REFUND]}, {"rather not.": "NO"}) as caller:
        await caller.ask("money back.")
        await caller.ask("rather not.")
        assert results(shop.chat.prompts[-1])[0].startswith("Not run: the caller said no")


@virtual
async def test_a_turn_that_the_model_fails_at_goes_to_the_reasoner_and_not_to_a_small_fallback():
    pair = ChatModelPair(
        Model({}, failures=[RuntimeError("down")]), FakeChatModel(["It is refunded."], small=True), 5
    )
    async with Shop(0).call(LOOK_UP, chat_model=pair) as caller:
        await caller.ask("is it coming?", typed=True)
        await caller.wait()
        assert caller.heard == f"Sure, one moment. {RESULT}"

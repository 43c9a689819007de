"""On small models, code keeps the request and the facts, and the understanding model only points at words."""

import asyncio
from datetime import date, datetime, time, timedelta
from typing import Literal

import pytest
from scenarios import virtual
from scripted_understanding import Scripted
from tooled import statuses

from voice_server import Agent, ToolContext, ToolError, tool
from voice_server.choosing.facts import best_fact, from_instructions
from voice_server.details import ask_code, ask_count, ask_name
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use
from voice_server.understanding.queries import Reading

INSTRUCTIONS = "You answer for Spokes. You close at six. If asked, say that parking is free. Be brief."
CLOSING = {"act": "question", "fact": "close at six", "open": "aside", "confirm": "question"}
# A key that ends in an underscore gives the words of that parameter.
SCRIPT = {
    "I want a refund.": {"tool": "refund", "open": "switch"},
    "Refund 20 on order 412.": {"tool": "refund", "order_id_": "412", "amount_": "20"},
    "Order 412.": {"order_id_": "412"},
    "No, thirty.": {"confirm": "change", "amount_": "thirty"},
    "No, that is wrong.": {"confirm": "change"},
    "Not thirty.": {"amount_": "thirty"},
    "Thirty, not forty.": {"amount_": ["Thirty", "forty"]},
    "Book me in.": {"tool": "book", "task": "same"},
    "Tomorrow at ten.": {"date_": "Tomorrow", "time_": "ten"},
    "Book me in at eleven.": {"tool": "book", "time_": "eleven", "task": "again"},
    "Thirty.": {"amount_": "Thirty"},
    "When do you close?": CLOSING,
    "and when do you close?": CLOSING,
    "Fine, and when do you close?": {"confirm": "more", "rest": "and when"},
    "Can I park?": {"act": "question", "fact": "parking", "part": "parking is free"},
    "How much is a tune-up?": {"act": "question"},
    "Mend my bike.": {},
    "How are you?": {"act": "chat"},
    "Where is order 412?": {"tool": "order_status", "order_id_": "412"},
    "Where is 412 then?": {"tool": "order_status", "order_id_": "412", "task": "again"},
    "Where is order 999?": {"tool": "order_status", "order_id_": "999"},
    "Where are orders 412 and 527?": {"tool": "order_status", "order_id_": ["412", "527"]},
    "I meant 527.": {"task": "change", "order_id_": "527"},
    "It has just come.": {"task": "cancel"},
    "Refund 20 on it.": {"tool": "refund", "amount_": "20", "task": "same"},
    "Any crash hats?": {"tool": "stock", "product_": "crash hats", "choice": "helmet"},
    "Any tyres?": {"tool": "stock", "product_": "tyres"},
    "Any locks?": {"tool": "stock", "product_": "locks"},
    "Any locks? And I want a refund.": {"rest": "And I"},
    "And I want a refund.": {"tool": "refund"},
    "Book me in tomorrow at eight.": {"tool": "book", "date_": "tomorrow", "time_": "eight"},
    "Book me in tomorrow at ten.": {"tool": "book", "date_": "tomorrow", "time_": "ten"},
    "Tomorrow at ten, I said.": {"tool": "book", "date_": "Tomorrow", "time_": "ten", "task": "again"},
    "Tomorrow evening, at eight.": {"tool": "book", "date_": "Tomorrow", "time_": "eight"},
    "Book me in tomorrow at ten, and I'll bring my bike.": {"rest": "and I'll"},
    "Book me in tomorrow at ten,": {"tool": "book", "date_": "tomorrow", "time_": "ten"},
    "and I'll bring my bike.": {"tool": "book"},
    "Make that eleven.": {"tool": "book", "time_": "eleven", "task": "change"},
    "If there are locks, book me in.": {"act": "steps", "tool": "book"},
    "Leave it.": {"open": "leave"},
    "Broken.": RuntimeError("down"),
}


def call(*steps, seconds=0.0, chat="Fine.", script=SCRIPT, tools=None):
    @tool(read_only=True)
    async def order_status(order_id: int) -> str:
        await asyncio.sleep(seconds)
        if order_id == 999:
            raise ToolError("There is no such order.")
        return f"Order {order_id} comes today."

    @tool(read_only=True)
    async def stock(product: Literal["helmet", "lock"]) -> dict:
        return {"product": product, "left": 9}

    @tool(confirm="Refund {amount} on {order_id}?")
    async def refund(order_id: int, amount: float, note: str | None = None) -> str:
        return "Refunded."

    @tool
    async def book(when: datetime) -> str:
        return "Booked."

    agent = Agent(INSTRUCTIONS, tools=[order_status, stock, refund, book] if tools is None else tools)
    models = {"chat_model": FakeChatModel([chat], small=True), "reasoner": FakeReasoner(steps, small=True)}
    return simulate(agent, understanding=Scripted(script), **models)


async def says(caller, *turns):
    """Type the turns, and return the text that answered the last."""
    for turn in turns:
        since = len(caller.events("reply_ended"))
        await caller.ask(turn, typed=True)
        await caller.wait()
    return " ".join(filter(None, (event.heard for event in caller.events("reply_ended")[since:])))


@virtual
async def test_each_missing_value_is_asked_for_and_none_is_filled_in():
    async with call() as caller:
        assert await says(caller, "I want a refund.") == "What is the order number?"
        assert await says(caller, "Order 412.") == "What is the amount?"
        assert await says(caller, "Purple.") == "Sorry, I didn't get that. What is the amount?"
        assert await says(caller, "Twelve fifty.") == "Refund 12.5 on 412?"
        assert await says(caller, "Yes.") == "Okay. Refunded."
        assert caller.tools_run == [("refund", {"order_id": 412, "amount": 12.5})]
        assert caller.events("reasoned", "generated") == []


@virtual
async def test_a_side_question_is_answered_and_the_request_goes_on_until_it_is_left():
    async with call() as caller:
        assert (
            await says(caller, "I want a refund.", "When do you close?")
            == "We close at six. What is the order number?"
        )
        assert await says(caller, "Leave it.") == "Okay, I won't do that."
        assert await says(caller, "When do you close?") == "We close at six."


@pytest.mark.parametrize("turns", [["No, thirty."], ["No, that is wrong.", "Thirty."]])
@virtual
async def test_a_correction_of_the_read_back_is_asked_about_anew(turns):
    async with call() as caller:
        assert await says(caller, "Refund 20 on order 412.", *turns) == "Refund 30 on 412?"
        await says(caller, "Yes.")
        assert caller.tools_run == [("refund", {"order_id": 412, "amount": 30})]


@virtual
async def test_a_yes_with_a_question_consents_and_the_rest_is_answered():
    async with call() as caller:
        said = await says(caller, "Refund 20 on order 412.", "Fine, and when do you close?")
        assert said == "Okay. We close at six. Refunded."


@pytest.mark.parametrize("turn", ["When do you close?", "Mumble.", "...", "Broken."])
@virtual
async def test_any_other_answer_has_the_question_put_again(turn):
    async with call() as caller:
        assert (await says(caller, "Refund 20 on order 412.", turn)).endswith("Refund 20 on 412?")
        await asyncio.sleep(200)
        assert caller.tools_run == []


@pytest.mark.parametrize(
    ("turn", "answer"),
    [
        ("Can I park?", "Parking is free."),
        ("How much is a tune-up?", "I'm sorry, I don't know that."),
        ("Mend my bike.", "I'm sorry, I can't do that from here."),
        ("How are you?", "Fine."),
    ],
)
@pytest.mark.parametrize("tools", [None, []])
@virtual
async def test_only_small_talk_is_left_to_the_chat_model(turn, answer, tools):
    async with call(tools=tools) as caller:
        assert await says(caller, turn) == answer


@pytest.mark.parametrize(
    ("chat", "heard"), [("Fine. I have sent it. Bye.", "Fine."), ("I have sent it.", "How can I help?")]
)
@virtual
async def test_the_chat_model_never_says_that_something_is_done(chat, heard):
    async with call(chat=chat, script=SCRIPT | {"I have sent it.": {"agent": "claims"}}) as caller:
        assert await says(caller, "How are you?") == heard


@pytest.mark.parametrize(("seconds", "opening"), [(0.2, ""), (9, "Okay, just a moment. ")])
@virtual
async def test_only_a_slow_tool_is_acknowledged(seconds, opening):
    async with call(seconds=seconds) as caller:
        said = await says(caller, "Where is order 412?")
        assert said.endswith("Order 412 comes today.") and ("moment" in said) == bool(opening)


@virtual
async def test_ask_and_then_wait_hears_a_quick_result_too():
    async with call() as caller:
        await caller.ask("Where is order 412?", typed=True)
        assert "comes today" in await caller.wait() and await caller.wait() == ""


@pytest.mark.parametrize(
    ("turn", "orders", "ends"),
    [
        ("Where is 412 then?", [412], "done"),
        ("I meant 527.", [412, 527], "done"),
        ("It has just come.", [412], "cancelled"),
    ],
)
@virtual
async def test_talk_beside_a_task_repeats_corrects_or_cancels_it(turn, orders, ends):
    async with call(seconds=20) as caller:
        await caller.ask("Where is order 412?", typed=True)
        said = await says(caller, turn)
        assert [given["order_id"] for _, given in caller.tools_run] == orders and statuses(caller) == [ends]
        assert said.endswith(f"Order {orders[-1]} comes today." if ends == "done" else "stopped that.")


@virtual
async def test_a_follow_up_uses_the_values_that_the_caller_gave_before():
    async with call() as caller:
        assert await says(caller, "Where is order 999?") == "There is no such order."
        assert await says(caller, "I meant 527.") == "Order 527 comes today."
        assert await says(caller, "Refund 20 on it.") == "Refund 20 on 527?"


@pytest.mark.parametrize(
    ("turn", "answer"),
    [("Tomorrow at ten, I said.", "done already"), ("Make that eleven.", "stays as it is")],
)
@virtual
async def test_neither_a_repeat_nor_a_change_books_twice(turn, answer):
    async with call() as caller:
        assert answer in await says(caller, "Book me in tomorrow at ten.", turn)
        assert len(caller.tools_run) == 1


@pytest.mark.parametrize(
    "turns",
    [["Tomorrow at ten, I said."] * 2, ["Book me in.", "Tomorrow at ten."]],
    ids=["insisting", "in steps"],
)
@pytest.mark.parametrize(
    ("answers", "bookings"), [(["Yes."], 2), (["No."], 1), (["Make that eleven."] * 2, 1)]
)
@virtual
async def test_the_same_change_is_made_again_only_on_a_yes(turns, answers, bookings):
    async with call() as caller:
        assert (await says(caller, "Book me in tomorrow at ten.", *turns)).endswith("another one as well?")
        assert not (await says(caller, *answers)).endswith("?") and len(caller.tools_run) == bookings


@pytest.mark.parametrize(
    ("turn", "answer"), [("Not thirty.", "amount?"), ("Thirty, not forty.", "30 on 412?")]
)
@virtual
async def test_a_value_that_is_denied_is_not_taken(turn, answer):
    async with call() as caller:
        assert (await says(caller, "I want a refund.", "Order 412.", turn)).endswith(answer)


@virtual
async def test_a_second_booking_takes_no_value_from_the_first():
    async with call() as caller:
        assert await says(caller, "Book me in tomorrow at ten.", "Book me in at eleven.") == "On which day?"


@virtual
async def test_a_question_about_an_earlier_task_gets_that_task_s_result():
    turn = "So is tomorrow arranged?"
    async with call(script=SCRIPT | {turn: {"task": "status"}}) as caller:
        assert "Booked" in await says(caller, "Book me in tomorrow at ten.", "Where is order 412?", turn)


@virtual
async def test_an_hour_that_may_be_in_either_half_of_the_day_is_asked_about():
    async with call() as caller:
        assert "morning or" in await says(caller, "Book me in tomorrow at eight.")
        assert await says(caller, "In the evening.") == "Booked."
        assert caller.tools_run == [
            ("book", {"when": datetime.combine(date.today() + timedelta(1), time(20)).isoformat()})
        ]


@virtual
async def test_the_half_of_the_day_may_stand_beside_the_day():
    async with call() as caller:
        assert await says(caller, "Tomorrow evening, at eight.") == "Booked."
        assert caller.tools_run[0][1]["when"].endswith("T20:00:00")


@virtual
async def test_more_words_about_a_request_are_no_second_request():
    async with call() as caller:
        assert await says(caller, "Book me in tomorrow at ten, and I'll bring my bike.") == "Booked."


@virtual
async def test_a_choice_is_found_by_its_meaning_and_one_that_is_not_offered_is_asked_for():
    async with call() as caller:
        assert await says(caller, "Any crash hats?") == "product helmet, left 9."
        assert await says(caller, "Any tyres?") == "Which product: helmet or lock?"


@virtual
async def test_two_requests_in_one_turn_are_both_served():
    async with call() as caller:
        assert (
            await says(caller, "Where are orders 412 and 527?")
            == "Order 412 comes today. Order 527 comes today."
        )
        assert (await says(caller, "Any locks? And I want a refund.")).endswith("left 9. What is the amount?")


@virtual
async def test_work_of_several_steps_goes_to_the_reasoner():
    async with call(use("stock", product="lock"), "There are nine.") as caller:
        assert await says(caller, "If there are locks, book me in.") == "Sure, one moment. There are nine."


@virtual
async def test_no_tool_runs_on_a_guess():
    script = {"any locks?": SCRIPT["Any locks?"], "any locks? no matter.": {"act": "chat"}}
    async with call(script=script) as caller:
        await caller.say("any locks?")
        await asyncio.sleep(0.4)
        await caller.ask("no matter.")
        assert caller.tools_run == []


@tool(final=True)
async def sign_up(ctx: ToolContext) -> str:
    return f"{await ask_name(ctx)} for {await ask_count(ctx, most=8, confirm=False)}."


@tool(final=True)
async def person() -> str:
    return "Putting you through."


HELPERS = SCRIPT | {
    "Sign me up.": {"tool": "sign_up"},
    "It's under my wife's name, Priya Raman.": {"name_": "Priya Raman"},
    "Can I talk to a person?": {"open": "switch", "tool": "person"},
}


@virtual
async def test_a_helper_resumes_after_a_side_question_and_finds_a_name_in_a_sentence():
    async with call(script=HELPERS, tools=[sign_up, person]) as caller:
        assert (
            await says(caller, "Sign me up.", "When do you close?")
            == "We close at six. What is your full name?"
        )
        assert (await says(caller, "It's under my wife's name, Priya Raman.")).startswith(
            "I have Priya, spelled P"
        )
        assert (await says(caller, "When do you close?")).endswith("Is that right?")
        assert "from 1 to 8" in await says(caller, "Yes.", "Twelve.")
        assert await says(caller, "Just the three of us.") == "Priya Raman for 3."


@virtual
async def test_a_helper_lets_go_of_a_caller_who_wants_something_else():
    async with call(script=HELPERS, tools=[sign_up, person]) as caller:
        said = await says(caller, "Sign me up.", "Can I talk to a person?")
        assert said.endswith("Putting you through.") and statuses(caller) == ["cancelled", "done"]


@virtual
async def test_a_change_to_a_booking_that_is_being_made_books_nothing_more():
    @tool
    async def book(when: datetime) -> str:
        await asyncio.sleep(20)
        return "Booked."

    async with call(tools=[book]) as caller:
        await caller.ask("Book me in tomorrow at ten.", typed=True)
        assert "already started" in await says(caller, "Make that eleven.") and len(caller.tools_run) == 1


@virtual
async def test_a_request_is_given_up_after_three_replies_with_no_value():
    async with call() as caller:
        assert "without it" in await says(caller, "I want a refund.", "Purple.", "Three, no, four.", "Green.")
        assert await says(caller, "When do you close?") == "We close at six."


@virtual
async def test_with_nothing_to_change_the_request_is_read_back_again():
    async with call() as caller:
        said = await says(caller, "Refund 20 on order 412.", "No, that is wrong.", "Nothing, it was right.")
        assert said == "Refund 20 on 412?"


@virtual
async def test_a_doubtful_tool_whose_confirm_may_ask_nothing_is_not_taken():
    @tool(confirm=lambda: False)
    async def wipe() -> str:
        return "Wiped."

    class Doubtful(Scripted):
        async def read(self, query):
            return Reading({"yes": 0.3, "no": 0.7}) if query.kind == "tool" else await super().read(query)

    models = {"chat_model": FakeChatModel(small=True), "reasoner": FakeReasoner(small=True)}
    async with simulate(Agent("", tools=[wipe]), understanding=Doubtful({}), **models) as caller:
        assert "can't" in await says(caller, "Tidy up.") and caller.tools_run == []


@virtual
async def test_a_secret_that_is_said_again_is_no_value_for_a_tool():
    @tool(final=True)
    async def sign_up(ctx: ToolContext) -> str:
        await ask_code(ctx, "Your PIN?", length=4, secret=True, confirm=False)
        return "Thanks."

    @tool
    async def unlock(code: str) -> str:
        return "Open."

    script = HELPERS | {text: {"tool": "unlock", "code_": "4321"} for text in ("Use 4321", "Use that")}
    async with call(script=script, tools=[sign_up, unlock]) as caller:
        assert await says(caller, "Sign me up.", "4321", "Use 4321") == "What is the code?"
        assert "4321" not in str([getattr(event, "text", "") for event in caller.events()] + caller.tools_run)


@pytest.mark.parametrize(
    ("sentence", "part", "said"),
    [
        ("You can park behind the shop.", None, "You can park behind the shop."),
        ("You don't sell tyres.", None, "We don't sell tyres."),
        ("Never say that the code is 1234.", "the code is 1234", None),
        ("Keep the code, 1234, to yourself.", None, None),
    ],
)
@virtual
async def test_an_instruction_is_said_only_as_it_is_meant(sentence, part, said):
    reader = Scripted(
        {
            "Well?": {"fact": sentence, "part": part},
            "Keep the code, 1234, to yourself.": {"instruction": "private"},
        }
    )
    found = await best_fact(reader, "Well?", from_instructions(sentence))
    assert (found and found.words) == said


def test_an_instruction_is_judged_with_its_heading_and_the_sentence_after_it():
    text = "We open at 9.\nSecret:\n\n- It is 12. Hide it.\n\nCuts are 10.\n## Staff\nAnn left.\n\nBo is new."
    assert [(fact.text, *fact.around) for fact in from_instructions(text)] == [
        ("We open at 9.", "", ""),
        ("It is 12.", "Secret:", "Hide it."),
        ("Hide it.", "Secret:", ""),
        ("Cuts are 10.", "", ""),
        ("Ann left.", "Staff:", "Bo is new."),
        ("Bo is new.", "Staff:", ""),
    ]


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_heading_covers_the_same_sentences_with_any_line_ending(ending):
    text = "Keep this to yourself:\n\nThe code is 1234.\n\nParking is free.\n"
    facts = from_instructions(text.replace("\n", ending))
    assert [fact.around[0] for fact in facts] == ["Keep this to yourself:", ""]


@virtual
async def test_a_number_is_taken_whole_though_the_model_points_at_part_of_it():
    turn = "Refund eighteen dollars and fifty cents on five eight three nine."
    async with call(script={turn: {"tool": "refund", "amount_": "eighteen", "order_id_": "five"}}) as caller:
        assert await says(caller, turn) == "Refund 18.5 on 5,839?"

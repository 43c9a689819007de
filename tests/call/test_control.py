"""Keys, hold, hanging up, transfer and the longest call, on the virtual clock."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenarios import AGENT, STORY, replies, turns, virtual

from voice_server import Agent, CallError, CallInfo, ToolContext, tool
from voice_server.call.numbers import allowed_destination, shown_number
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use

PHONE = {"call": CallInfo("sip", "+15550100", "+15550199"), "allowed_destinations": "+1 555 02*"}


def hooked(on_turn, **options):
    return Agent("Be brief.", on_turn=on_turn, **options)


def ending(caller):
    return [event.reason for event in caller.events("call_ended")]


@virtual
async def test_keys_during_speech_stop_it_and_arrive_once_and_in_order_as_a_turn():
    async with simulate(Agent("Be brief.", greeting=STORY)) as caller:
        await asyncio.sleep(2)
        for key in "1123#":
            caller.press(key)
            await asyncio.sleep(0.7)
        await caller.until("idle")
    assert turns(caller) == ["1123#"]
    assert caller.events("reply_ended")[0].cut and caller.events("reply_ended")[0].at < 2.1
    assert caller.heard.endswith("Very well.")


@virtual
async def test_keys_without_a_hash_are_a_turn_after_a_pause_and_leave_a_notice_whole():
    async with simulate(
        Agent("Be brief.", greeting="We record calls.", greeting_interruptible=False)
    ) as caller:
        await asyncio.sleep(0.3)
        caller.press("2")
        await asyncio.sleep(5)
    assert (turns(caller), replies(caller)) == (["2"], ["We record calls.", "Very well."])


@virtual
async def test_a_hook_knows_the_numbers_and_collects_digits_for_longer_than_its_deadline():
    async def on_turn(text, ctx):
        pin = await ctx.call.collect_digits("Please enter your secret code now.", length=5)
        await asyncio.sleep(1)
        return (
            "Right."
            if (pin, ctx.call.keys, ctx.call.from_number) == ("11234", "11234#", "+15550100")
            else "No."
        )

    async with simulate(hooked(on_turn), **PHONE) as caller:
        await caller.say("hello there.")
        await caller.until("agent")
        for key in "1123":
            caller.press(key)
            await asyncio.sleep(9)
        caller.press("4#")
        await caller.until("idle")
        await asyncio.sleep(5)
    assert turns(caller) == ["hello there."]
    assert caller.heard.endswith("Right.") and "secret" not in caller.heard


@pytest.mark.parametrize(("pressed", "collected"), [("", None), ("42", "42"), ("4*2#", "4*2"), ("#", None)])
@virtual
async def test_a_tool_collects_digits_until_a_hash_or_a_pause(pressed, collected):
    got = []

    @tool(timeout=3)
    async def account(ctx: ToolContext) -> str:
        """Identify the caller."""
        got.append(await ctx.call.collect_digits("Your number?"))
        return "Thanks."

    async with simulate(
        Agent("Be brief.", tools=[account]), reasoner=FakeReasoner([use("account")])
    ) as caller:
        await caller.say("my account please.")
        while "number?" not in caller.heard:
            await asyncio.sleep(0.1)
        await asyncio.sleep(5)
        if pressed:
            caller.press(pressed)
        assert (await caller.wait()).endswith("Thanks.")
    assert got == [collected] and len(turns(caller)) == 1


@pytest.mark.parametrize("in_the_call", [True, False])
@virtual
async def test_the_goodbye_is_heard_whole_and_nothing_follows_it(in_the_call):
    async def on_turn(text, ctx):
        ctx.call.hang_up(STORY if in_the_call else None)
        return None if in_the_call else STORY

    async with simulate(hooked(on_turn)) as caller:
        await caller.say("bye now.")
        await asyncio.sleep(15)
        assert (caller.heard, ending(caller)) == (STORY, ["The agent hung up."])


@virtual
async def test_a_tool_that_hangs_up_has_its_result_told_first():
    @tool
    def finish(ctx: ToolContext) -> str:
        """End the call."""
        ctx.call.hang_up()
        return "Goodbye then."

    async with simulate(Agent("Be brief.", tools=[finish]), reasoner=FakeReasoner([use("finish")])) as caller:
        await caller.say("finish please.")
        await asyncio.sleep(15)
        assert caller.heard.endswith("Goodbye then.") and ending(caller) == ["The agent hung up."]


@virtual
async def test_a_caller_who_never_stops_cannot_keep_the_line_open():
    async def on_turn(text, ctx):
        ctx.call.hang_up()

    async with simulate(hooked(on_turn)) as caller:
        await caller.say("bye now.")
        await caller.until("agent")
        await caller.say("but " * 120)
        assert ending(caller) == ["The agent hung up."]


@pytest.mark.parametrize(("own", "servers"), [(20, 100), (None, 20), (500, 20)])
@virtual
async def test_the_longest_call_ends_with_a_goodbye_over_whoever_is_talking(own, servers):
    agent = Agent("Be brief.", max_seconds=own, time_up_goodbye="Time is up.")
    async with simulate(agent, max_call_seconds=servers) as caller:
        await caller.say("and " * 80)
        (ended,) = caller.events("call_ended")
    assert caller.heard == "Time is up." and 20 < ended.at < 22 and "maximum length" in ended.reason


@virtual
async def test_a_transfer_follows_its_announcement_and_keys_can_be_sent():
    async def on_turn(text, ctx):
        await ctx.call.send_keys("1,2#")
        await ctx.call.transfer("+1 (555) 020-1", "Putting you through.")

    async with simulate(hooked(on_turn), **PHONE) as caller:
        await caller.say("a person please.")
        await asyncio.sleep(5)
    assert caller.heard == "Putting you through." and ending(caller) == ["The agent transferred the call."]
    assert [event.to for event in caller.events("transfer_started")] == ["+15550201"]
    assert [event.keys for event in caller.events("keys_sent")] == ["1,2#"]


@pytest.mark.parametrize(
    ("line", "deed", "cause"),
    [
        ({}, lambda call: call.transfer("+15550201", "Hold on."), "webrtc call cannot be transferred"),
        ({}, lambda call: call.send_keys("1"), "webrtc call cannot send keys"),
        (PHONE, lambda call: call.transfer("+19005550201", "Hold on."), "not among the allowed_destinations"),
        (PHONE, lambda call: call.send_keys("one"), "Keys must be"),
    ],
)
@virtual
async def test_what_cannot_be_done_raises_before_anything_is_said_and_the_call_goes_on(line, deed, cause):
    async def on_turn(text, ctx):
        with pytest.raises(CallError, match=cause):
            await deed(ctx.call)
        return "I cannot."

    async with simulate(hooked(on_turn), **line) as caller:
        assert await caller.ask("a person please.") == "I cannot."
        assert not ending(caller)


@virtual
async def test_on_hold_the_agent_neither_talks_nor_listens_nor_gives_up_and_then_goes_on():
    async with simulate(Agent("Be brief.", idle_timeout=5), chat_model=FakeChatModel([STORY])) as caller:
        await caller.say("tell me more.")
        await caller.until("agent")
        await asyncio.sleep(2)
        caller.send(type="hold", on=True)
        await asyncio.sleep(0.1)
        before = caller.heard
        await caller.say("la " * 100)
        assert caller.heard == before
        caller.send(type="hold", on=False)
        await caller.until("idle")
        caller.send(type="hold", on=True)
        await asyncio.sleep(60)
        assert (turns(caller), replies(caller), ending(caller)) == (["tell me more."], [STORY], [])


@virtual
async def test_a_web_call_has_no_numbers():
    async with simulate(AGENT) as caller:
        (started,) = caller.events("call_started")
    assert (started.transport, started.from_number, started.to_number) == ("webrtc", None, None)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("+44 20 7946-0000", "+442079460000"),
        ("tel:+44(20)1", "+44201"),
        (" SIP:Desk@PBX.example ", "sip:Desk@pbx.example"),
        ("+4490", None),
        ("sip:desk@pbx.example.evil.example", None),
        ("sip:a@evil.example;x=@pbx.example", None),
        ("sip:a\r\nVia: x@pbx.example", None),
        ("+4420</Number>", None),
    ],
)
def test_destinations_are_read_as_people_write_them_and_checked_whole(written, plain):
    patterns = ["+44 20*", "sip:*@pbx.example"]
    if plain:
        assert allowed_destination(written, patterns) == plain
    else:
        with pytest.raises(CallError):
            allowed_destination(written, patterns)


@settings(derandomize=True, max_examples=300)
@given(st.text('sip:@+1a.;<>\r\n "&?', max_size=12).map(lambda text: f"sip:{text}@a"))
def test_no_allowed_destination_can_break_out_of_a_header(written):
    with pytest.raises(CallError):
        allowed_destination(written, ["*"])
    try:
        destination = allowed_destination(written, ["sip:*"])
    except CallError:
        return
    assert not set(destination) & set(';<>\r\n "&?') and destination.count("@") == 1


@pytest.mark.parametrize("withheld", ["", "Anonymous", "+266696687", "sip:anonymous@anonymous.invalid"])
def test_withheld_numbers_are_not_taken_for_one_caller(withheld):
    assert shown_number(withheld) is None

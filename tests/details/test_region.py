"""Numbers and dates as the caller's country writes them, on the virtual clock."""

import asyncio
from datetime import date
from functools import partial

import pytest
from scenarios import virtual

from voice_server import Agent, ToolContext, tool
from voice_server.call_info import CallInfo
from voice_server.details import ask_date, ask_phone
from voice_server.testing import FakeReasoner, simulate, use

INDIA, LONDON, AMERICA = "+919812345678", "+442079460000", "+12025550100"
BIRTHDAY = partial(ask_date, past=True, secret=True, confirm=False)


async def answered(helper, answers, line=(), **agent):
    """What the helper returns, and all that the caller heard. An answer that ends in # is keyed."""
    got = []

    @tool(final=True)
    async def enrol(ctx: ToolContext) -> str:
        """Enrol."""
        got.append(await helper(ctx))
        return "Done."

    call, reasoner = CallInfo("sip", *line), FakeReasoner([use("enrol")])
    async with simulate(Agent("Be brief.", tools=[enrol], **agent), call=call, reasoner=reasoner) as caller:
        await caller.ask("enrol me.")
        await caller.wait()
        for answer in answers:
            if answer.endswith("#"):
                caller.press(answer)
                await asyncio.sleep(0.1)
            else:
                await caller.ask(answer, typed=True)
            await caller.wait()
        return got, caller.heard


@pytest.mark.parametrize(
    ("line", "agent", "code"),
    [
        ((INDIA, AMERICA), {}, "+91"),
        ((AMERICA, INDIA), {"language": "en-IN"}, "+1"),
        ((AMERICA, INDIA, True), {}, "+91"),
        ((None, INDIA), {}, "+91"),
        ((INDIA, "sip:desk@pbx.example", True), {}, "+91"),
        (("919812345678", "1000"), {}, "+91"),
        (("sip:919812345678@pbx.example", None), {}, "+91"),
        (("09812345678", INDIA), {}, "+91"),
        (("00919812345678", LONDON), {}, "+91"),
        (("2025550100", "1000"), {}, "+1"),  # with a plus, it would be Egypt's
        (("+80012345678", "+1001"), {"timezone": "Asia/Kolkata"}, "+91"),
        ((), {"language": "en_in", "timezone": "Europe/London"}, "+91"),
        ((), {"timezone": "Asia/Calcutta"}, "+91"),
        ((), {"timezone": "UTC"}, "+1"),
    ],
)
@virtual
async def test_a_number_is_of_the_lines_country_or_else_the_agents(line, agent, code):
    got, _ = await answered(ask_phone, ["9876543210#", "yes"], line, **agent)
    assert got == [f"{code}9876543210"]


@virtual
async def test_a_region_that_is_given_wins():
    got, _ = await answered(partial(ask_phone, region="GB"), ["020 7946 0000", "yes"], (INDIA, INDIA))
    assert got == [LONDON]


@virtual
async def test_the_start_of_a_number_is_not_taken_for_a_short_one():
    got, _ = await answered(partial(ask_phone, region="IN"), ["9876 5432", "10", "yes"])
    assert got == ["+919876543210"]


@pytest.mark.parametrize(
    ("number", "answers", "born"),
    [
        (AMERICA, ["05031980#"], date(1980, 5, 3)),
        (LONDON, ["05031980#", "2#"], date(1980, 3, 5)),
        (LONDON, ["05031980#", "1#"], date(1980, 5, 3)),
        (LONDON, ["05031980#", "the day first"], date(1980, 3, 5)),
        (LONDON, ["25031980#"], date(1980, 3, 25)),
        (LONDON, ["03251980#"], date(1980, 3, 25)),
        (LONDON, ["03031980#"], date(1980, 3, 3)),
        (AMERICA, ["5/3/1980", "the month"], date(1980, 5, 3)),
        (AMERICA, ["3/25", "3/25/1980"], date(1980, 3, 25)),
        (AMERICA, ["10120305#", "03251980#"], date(1980, 3, 25)),
    ],
)
@virtual
async def test_a_secret_date_is_neither_guessed_nor_said(number, answers, born):
    got, heard = await answered(BIRTHDAY, answers, (number, None))
    heard = heard.replace("like this: March fifth", "")
    assert got == [born] and "March" not in heard and "May" not in heard

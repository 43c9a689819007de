"""A question says each value so that the caller hears just what the tool gets."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr
from scenarios import virtual

from voice_server import Agent, tool
from voice_server.languages import SHIPPED, language_of
from voice_server.speaking.speech_text import Segmenter
from voice_server.testing import FakeReasoner, simulate, use
from voice_server.tools.question import described, question_for

ENGLISH = language_of("en")


class Speed(Enum):
    NEXT_DAY = 1


class Order(BaseModel):
    id: int
    amount: float = Field(exclude=True)


@dataclass
class Point:
    x: int
    y: int


def heard(question, code="en"):
    segmenter = Segmenter(code)
    clauses = segmenter.feed(question) + segmenter.finish()
    written = "".join(clause.written for clause in clauses)
    assert re.sub(r"[\W_]", "", question) == re.sub(r"[\W_]", "", written)  # or no yes would count
    return " ".join(clause.spoken for clause in clauses)


def said(value, template="Use {v}?", code="en"):
    words = heard(question_for("use", template, {"v": value}, language_of(code)), code)
    return words.removeprefix("Use ").removesuffix("?")


async def asked_and_agreed(function, **arguments):
    steps = FakeReasoner([use(function.name, **arguments)])
    async with simulate(Agent("", tools=[function]), reasoner=steps) as caller:
        await caller.say(f"please {function.name} it.")
        question = await caller.wait()
        await caller.say("yes.")
        await caller.wait()
    return question, caller


@pytest.mark.parametrize(
    ("amount", "words"),
    [(1250, "one thousand two hundred and fifty"), (12500, "twelve thousand five hundred")],
)
@virtual
async def test_a_refund_is_asked_and_told_as_the_amount_that_is_paid(amount, words):
    @tool(confirm="Refund {amount} dollars on order {order_id}?", final=True)
    def refund(order_id: str, amount: float) -> str:
        return f"Refunded {amount:g} dollars."

    _, caller = await asked_and_agreed(refund, order_id="412", amount=amount)
    assert f"Refund {words} dollars on order four hundred and twelve?" in caller.heard
    assert f"Refunded {words} dollars." in caller.heard
    assert caller.events("approval_requested")[0].question == f"Refund {amount:,} dollars on order 412?"


@virtual
async def test_a_star_and_an_argument_that_the_template_omits_are_heard():
    @tool(confirm="Run {command}?", final=True)
    def run(command: str, as_root: bool = False) -> str:
        return "It ran."

    _, caller = await asked_and_agreed(run, command="rm -rf *", as_root=True)
    assert "Run rm space dash r f space star, with as root true?" in caller.heard
    assert "It ran." in caller.heard


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (1999, "one thousand nine hundred and ninety-nine"),
        (-12.5, "minus twelve point five"),
        (0.005, "zero point zero zero five"),
        (1e-7, "zero point zero zero zero zero zero zero one"),
        (1e21, "one sextillion"),
        (Decimal("10.10"), "ten point one zero"),
        ("007", "zero zero seven"),
        ("48213", "four eight two one three"),
        ("+1 555 0100", "plus one, five five five, zero one zero zero"),
        ("12-15", "twelve dash fifteen"),
        ("AB5V", "A B five, V"),
        ("sleep 5m", "sleep five, m"),
        ("ls -R", "ls space dash capital R"),
        ("../a", "dot dot slash a"),
        ("https://a.io/x", "https colon slash slash a dot io slash x"),
        ("<think>a", "less than think greater than a"),
        ("a\u200bb", "a zero width space b"),
        ("p\u0430y", "p cyrillic small letter a y"),
        ("ok 👍", "ok space thumbs up emoji"),
        ("I'm late, sorry. Bring $5.", "I'm late, sorry. Bring five dollars"),
        ("", "empty"),
        ([None], "none"),
        (False, "false"),
        (Speed.NEXT_DAY, "NEXT DAY"),
        (date(2030, 1, 2), "Wednesday, January second, twenty thirty"),
        (time(9, 5, 30), "nine oh five AM, thirty seconds"),
        (
            datetime(2030, 1, 2, 9, 30, tzinfo=timezone(timedelta(hours=-5))),
            "Wednesday, January second, twenty thirty, nine thirty AM UTC minus five",
        ),
        ([20, 5], "twenty, five"),
        ([Point(1, 2), Point(3, 4)], "x one, y two; x three, y four"),
        (Order(id=7, amount=20), "id seven, amount twenty"),
        (SecretStr("sesame"), "a secret"),
    ],
)
def test_a_value_is_said_by_its_type(value, words):
    assert said(value) == words


@pytest.mark.parametrize(
    ("code", "value", "words"),
    [
        ("de", -1250.125, "minus eintausendzweihundertfünfzig Komma eins zwei fünf"),
        ("es", 1250, "mil doscientos cincuenta"),
        ("fr", "rm *", "rm espace astérisque"),
        ("zh", 1250.5, "一千二百五十点五"),
        ("zh", date(2030, 1, 2), "二零三零年一月二日"),
        ("it", 1250.125, "1250 dot 1 2 5"),
    ],
)
def test_a_value_is_said_in_the_language_of_the_call(code, value, words):
    assert said(value, code=code) == words


@pytest.mark.parametrize(
    ("template", "value", "question"),
    [
        ("Pay {v:.0f}?", 12.5, "Pay 12.5?"),
        ("Pay {v:.2f}?", 1250.5, "Pay 1,250.50?"),
        ("Pay {v:g}?", 1234567.0, "Pay 1,234,567?"),
        ("Pay {v:x}?", 16, "Pay 16?"),
        ("Take {v:.0%} off?", 0.15, "Take 15% off?"),
        ("At 9:{v:02d}?", 5, "At 9:05?"),
        ("Send {v!r:.3}?", "all of it", "Send all of it?"),
        ("Book {v:%A}?", date(2030, 1, 2), "Book Wednesday, with v Wednesday, January 2, 2030?"),
        ("Refund {v.id}?", Order(id=7, amount=20), "Refund 7, with v amount 20?"),
        ("Refund {v[0]}?", [1, 2], "Refund 1, with v 1, 2?"),
        ("Pay? It is final.", 5, "Pay? It is final. That is with v 5. Shall I go on?"),
        ("Open https://a.io/{v}?", "admin", "Open https://a.io/ admin?"),
    ],
)
def test_a_template_cannot_hide_or_change_a_value(template, value, question):
    assert question_for("use", template, {"v": value}, ENGLISH) == question


def test_only_an_empty_default_goes_unsaid():
    @tool
    def pay(amount: int = 100, note: str = "", gift: bool = False, limit: int | None = 5) -> None: ...

    keywords = pay.arguments.check({"limit": None})
    question = question_for("pay", "Pay?", keywords, ENGLISH, pay.arguments.schema)
    assert question == "Pay, with amount 100, limit none?"


@pytest.mark.parametrize("value", [1e300, float("nan"), Decimal("1e-999999"), "a" * 5000, object()], ids=type)
def test_what_cannot_be_said_is_refused_and_is_still_reported_by_name(value):
    with pytest.raises(ValueError, match=r"digits|too long|no text"):
        question_for("pay", True, {"v": value}, ENGLISH)
    assert described("pay", {"v": value}, ENGLISH) == "pay"


def sound_of(value, code="en"):
    return re.findall(r"\w+", said(value, code=code))


@settings(max_examples=300, deadline=None)
@given(
    st.text(max_size=12), st.text(max_size=12), st.characters(categories=["S", "C"]), st.sampled_from(SHIPPED)
)
def test_no_sign_goes_unheard(before, after, sign, code):
    before, after = f"rm {before}", f"{after} x"
    if sign not in "$€£":  # "$1" adds a word too, but "$0.5" is "fifty cents"
        assert sound_of(before + sign + after, code) != sound_of(before + after, code)


COMMANDS = st.lists(st.sampled_from([*'*|>~#;&$/.-_`[]()<\\"?=\n ', "rm", "7"]), max_size=5).map("".join)


@settings(max_examples=300, deadline=None)
@given(st.lists(COMMANDS, min_size=2, max_size=30, unique=True))
def test_two_commands_do_not_sound_the_same(commands):
    assert len({tuple(sound_of(f"x{command}y")) for command in commands}) == len(commands)


@settings(deadline=None)
@given(
    st.lists(st.integers(-(10**18), 10**18) | st.decimals(-(10**9), 10**9, places=3), min_size=2, unique=True)
)
def test_two_numbers_do_not_sound_the_same(numbers):
    assert len({said(number, "Use in {v}?") for number in numbers}) == len(numbers)


@pytest.mark.parametrize(
    ("template", "a", "b", "words"),
    [
        ("For March {a} {b}?", "1950", "now", "For March one thousand nine hundred and fifty now?"),
        ("{b} March {a}?", "1950", "For", "For March one thousand nine hundred and fifty?"),
        ("{b} March 3, {a}?", "1950", "For", "For March third, one thousand nine hundred and fifty?"),
        ("{b} in {a}?", "1999", "Pay", "Pay in one thousand nine hundred and ninety-nine?"),
        ("For {b} {a}?", 25, "March", "For March, twenty-five?"),
        ("For {b} {a}?", "25th", "March", "For March twenty-fifth?"),
        ("Pay {a} March {b}?", 25, "rent", "Pay twenty-five, March rent?"),
        ("Order {a} {b} pizzas?", 20, 5, "Order twenty, five pizzas?"),
        ("Order {a}{b}?", 20, 5, "Order twenty, five?"),
        ("Order {a},{b}?", 1, 250, "Order one, two hundred and fifty?"),
        ("Order {a} 5 inch {b}?", 20, "pies", "Order twenty, five inch pies?"),
        ("Book {a}/{b}?", 1, 2, "Book one slash two?"),
        ("{b} ${a}?", -20, "Refund", "Refund minus twenty dollars?"),
        ("{b} ${a:.2f}?", -20.5, "Refund", "Refund minus twenty dollars and fifty cents?"),
        ("{b} £{a}?", "-20", "Refund", "Refund minus twenty pounds?"),
        ("{b} ${a}?", "all", "Refund", "Refund dollar sign all?"),
        ("Book {a}:{b:02}?", 9, 5, "Book nine oh five?"),
        ("Send {a} to account number {b}?", 5, "1950", "Send five to account number one nine five zero?"),
    ],
)
def test_a_value_does_not_merge_with_the_words_around_it(template, a, b, words):
    assert heard(question_for("use", template, {"a": a, "b": b}, ENGLISH)) == words


def test_a_number_before_the_chinese_for_year_is_a_count_unless_a_month_follows():
    assert said(2000, "保修{v}年？", "zh") == said("2000", "保修{v}年？", "zh") == "保修二千年？"
    assert said(2027, "订{v}年3月？", "zh") == "订二零二七年三月？"


@pytest.mark.parametrize("code", SHIPPED)
@pytest.mark.parametrize("text", ["2027-03-04T15:00", "2027-03-04 15:00:30.5Z", "2027-03-04T15:00:00-05:00"])
def test_an_iso_text_is_said_as_its_date_and_time(text, code):
    assert said(text, code=code) == said(datetime.fromisoformat(text), code=code)
    assert said(text[:10], code=code) == said(date(2027, 3, 4), code=code)
    assert "31" in question_for("use", True, {"v": "2027-02-31T15:00"}, language_of(code))


@pytest.mark.parametrize(
    ("template", "value", "question"),
    [
        ("Book {v:%A %B %d}?", date(2027, 3, 4), "Book Thursday March 04, 2027?"),
        ("Book {v:%d %B %Y}?", date(2027, 3, 4), "Book 04 March 2027?"),
        ("Book {v:%B} {v:%d}?", date(2027, 3, 4), "Book March 04, 2027?"),
        ("Book {v:%B %d} at {v:%H:%M}?", datetime(2027, 3, 4, 15), "Book March 04, 2027 at 03:00 PM?"),
        ("Book {v:%B %d}?", datetime(2027, 3, 4, 15), "Book March 04, 2027, with v 3 PM?"),
        ("Book {v:%H:%M}?", datetime(2027, 3, 4, 15), "Book 03:00 PM, with v Thursday, March 4, 2027?"),
        ("Book {v:%I:%M %p}?", time(15), "Book 03:00 PM?"),
        ("Book {v:%I:%M}?", time(15), "Book 03:00, with v 3 PM?"),
        ("Book {v:%H:%M}?", time(15, 0, 30), "Book 03:00 PM, with v 3 PM, 30 seconds?"),
    ],
)
def test_a_formatted_date_is_said_once_and_in_full(template, value, question):
    assert question_for("use", template, {"v": value}, ENGLISH) == question

from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from num2words import num2words
from pydantic import BaseModel

from voice_server import tool
from voice_server.choosing.fields import Field, fields_of
from voice_server.choosing.values import Either, Words, converted, named_choices
from voice_server.details.amounts import CountForm
from voice_server.engines.protocols import ToolSpec
from voice_server.understanding.queries import Parameter

WEDNESDAY = date(2027, 1, 6)


def read(kind, words, name="value", turn="", before=None):
    return converted(
        Field(name, Parameter(name, kind), True), Words(*(turn or words).partition(words)), WEDNESDAY, before
    )


@pytest.mark.parametrize(
    ("kind", "words", "value"),
    [
        *(
            ("int", words, 412)
            for words in ("412", "four twelve", "four one two", "4-1-2", "#412", "four hundred and twelve")
        ),
        ("int", "five oh seven", 507),
        ("int", "double four one", 441),
        ("int", "a hundred", 100),
        ("int", "1,250", 1250),
        ("int", "a couple", 2),
        *(
            ("int", words, None)
            for words in ("3-4", "Three, no, four.", "2 adults 1 child", "two dozen", "a couple hundred")
        ),
        ("float", "fifty cents", 0.5),
        ("float", "an hour and a half", 1.5),
        *(("float", words, None) for words in ("half a million", "5 grand", "between 10 and 20")),
        ("date", "last Friday", date(2027, 1, 1)),
        ("date", "next Friday", Either(date(2027, 1, 8), date(2027, 1, 15))),
        *(("date", words, None) for words in ("a week from Friday", "the day before yesterday")),
        ("time", "one at night", time(1)),
        ("str", "10.0.0.1", "10.0.0.1"),
        *(("int", words, None) for words in ("two or three", "2.5", "several", "two and a half", "9" * 5000)),
        *(
            ("float", words, 12.5)
            for words in ("12.50", "$12.50", "twelve fifty", "twelve and a half", "twelve dollars fifty")
        ),
        *(("float", words, None) for words in ("the lot", "half", "ten or twenty")),
        ("date", "Friday", date(2027, 1, 8)),
        ("date", "the third of March", date(2027, 3, 3)),
        ("date", "some time soon", None),
        ("time", "three", time(15)),
        ("time", "half past ten", time(10, 30)),
        ("time", "7pm", time(19)),
        ("time", "late", None),
        ("str", "four one two", "412"),
        ("str", "B 4 7 two", "B472"),
        ("str", "AB-1234", "AB-1234"),
        ("str", "One Hundred Years of Solitude", "One Hundred Years of Solitude"),
        ("str", "14 Elm Road", "14 Elm Road"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_words_are_converted_by_type_or_give_nothing(kind, words, value):
    assert read(kind, words) == value


@given(st.integers(0, 999_999))
def test_a_number_in_words_is_that_number(number):
    assert read("int", num2words(number).replace(",", "")) == number


def test_an_hour_takes_its_half_of_the_day_from_the_turn_or_from_the_time_that_it_corrects():
    assert read("time", "eight", turn="Good morning, at eight tonight please") == time(20)
    assert read("time", "two", turn="I rang this morning, book me at two") == time(14)
    assert read("time", "nine", before=time(19)) == time(21)


def test_a_dictated_address_is_written_as_one():
    assert read("str", "ann dot lee at example dot com", "email") == "ann.lee@example.com"


def test_the_longest_choice_that_is_named_wins():
    field = Field("kind", Parameter("kind", "choice"), True, options=["lock", "bike_lock", "pump"])
    assert (
        named_choices(field, Words("", "two bike locks")) == ["bike_lock"]
        and named_choices(field, Words("", "a clock")) == []
    )
    assert named_choices(field, Words("one with no ", "lock")) == []


@pytest.mark.parametrize(
    ("reply", "day"),
    [("The 15th.", 15), ("The earlier one.", 8), ("The one after this.", None), ("Hm.", None)],
)
def test_one_of_two_days_is_taken_only_if_the_reply_tells_them_apart(reply, day):
    assert Either(date(2027, 1, 8), date(2027, 1, 15)).picked(reply) == (day and date(2027, 1, day))


def test_each_type_has_its_field_and_question_and_a_nested_value_has_none():
    class Size(Enum):
        SMALL, LARGE = "small", "large"

    class Address(BaseModel):
        street: str

    def order(
        order_id: int,
        guests: int,
        price: Decimal,
        size: Size,
        day: date,
        extras: list[Literal["a", "b"]],
        gift: bool,
        start: date,
        to: Address | None = None,
    ): ...
    def send(to: Address): ...

    def fields(function):
        return fields_of(ToolSpec("use", "", tool(function).arguments.schema))

    assert [each.question for each in fields(order)] == [
        *(
            "What is the order number?",
            "How many guests?",
            "What is the price?",
            "Which size: small or large?",
        ),
        *("On which day?", "Which extras: a or b?", "Gift: yes or no?", "What is the start date?"),
    ]
    assert fields(send) is None


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("There'll be four of us.", 4),
        ("Three, no, sorry, five.", 5),
        ("Just me.", 1),
        ("Six, not five.", 6),
        ("Two adults and one child.", None),
        ("Not three.", None),
        ("Me and my two kids.", None),
        ("Ninety.", None),
        ("A few.", None),
    ],
)
def test_a_count_is_one_number_within_its_bounds(words, count):
    (form := CountForm(1, 12)).take(words, keyed=False)
    assert form.value == count

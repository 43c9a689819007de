"""What the forms make of a recogniser's words. Each case is a caller's turns, divided by |."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voice_server.details.forms import CodeForm, EmailForm, NameForm, PhoneForm
from voice_server.details.moments import MomentForm
from voice_server.details.spelling import characters, in_groups, spelled

NOW = datetime(2027, 3, 3, 10, tzinfo=ZoneInfo("America/New_York"))  # a Wednesday


def filled(form, turns):
    for text in turns.split("|"):
        form.take(text, keyed=text.endswith("#"))
    return form


@pytest.mark.parametrize(
    ("turns", "code"),
    [
        ("B as in Bob, double seven, X.", "B77X"),
        ("It's D as in Bravo, 7 7 x-ray", "B77X"),
        ("kay tee four fifteen", "KT415"),
        ("R-E-F-1-5", "REF15"),
        ("My code is AB 2,552.", "AB2552"),
        ("Alpha Zulu triple three oh", "AZ3330"),
        ("K four fifty, no, fifteen", "K415"),
        ("K T 4 50.|No, fifteen.", "KT415"),
        ("50 A 50|No, it starts with fifteen.", "15A50"),
        ("M 1 2 3 4|N, not M.", "N1234"),
        ("A 1 2|9876#", "9876"),
    ],
)
def test_codes(turns, code):
    assert filled(CodeForm(None, letters=True), turns).value == code


@pytest.mark.parametrize(
    ("turns", "number"),
    [
        ("My number is (202) 555-0177.", "+12025550177"),
        ("Two oh two.|Five five five,|oh one double seven.", "+12025550177"),
        ("202 555 0150|No, fifteen.", "+12025550115"),
        ("202 555|202 555 0177", "+12025550177"),
        ("Plus 44 20 7946 0000", "+442079460000"),
        ("2025550177#", "+12025550177"),
        ("555 0177", None),
        ("202 555 0177 88 99", None),
    ],
)
def test_phone_numbers(turns, number):
    assert filled(PhoneForm("us"), turns).value == number


@pytest.mark.parametrize(
    ("turns", "name"),
    [
        ("Hi, my name is Ann Lee.", "Ann Lee"),
        ("It's Siobhán O'Neill-Smith", "Siobhán O'Neill-Smith"),
        ("Ann Smith, spelled S-M-Y-T-H.", "Ann Smyth"),
        ("Jon Smith.|No, J O H N.", "John Smith"),
        ("Ann Lay.|No, it's Lee, not Lay.", "Ann Lee"),
        ("An Le.|A as in Adam, double N, L, E as in Echo, E", "Ann Lee"),
        ("Ann Lee.|No, that's wrong.", "Ann Lee"),
    ],
)
def test_names(turns, name):
    assert filled(NameForm(), turns).value == name


@pytest.mark.parametrize(
    ("turns", "address"),
    [
        ("It's Ann.Lee@Example.com.", "ann.lee@example.com"),
        ("ann dot lee seven at gmail dot com", "ann.lee7@gmail.com"),
        ("B as in Bob, O, B underscore ray|at example dot org.", "bob_ray@example.org"),
        ("ann at gmail.com|No, at example.org", "ann@example.org"),
        ("hello there", None),
    ],
)
def test_email_addresses(turns, address):
    assert filled(EmailForm(), turns).value == address


@pytest.mark.parametrize(
    ("turns", "outcome"),
    [
        ("Next Tuesday at three.", "2027-03-09 15:00"),
        ("Can I come tomorrow at 9:30 a.m.?", "2027-03-04 09:30"),
        ("The twenty-first of April, at half past ten", "2027-04-21 10:30"),
        ("January 12th at 230.", "2028-01-12 14:30"),
        ("March 10 at 11.30", "2027-03-10 11:30"),
        ("Friday.|Quarter to four.", "2027-03-05 15:45"),
        ("Friday at noon, no, Thursday.", "2027-03-04 12:00"),
        ("March 10th at 3.|No, make it four thirty.", "2027-03-10 16:30"),
        ("March 10th at 3.|No, the 15th.", "2027-03-15 15:00"),
        ("Tomorrow at 8 in the evening", "2027-03-04 20:00"),
        ("0310#|1430#", "2027-03-10 14:30"),
        ("Next Friday at 3.", "Friday, March fifth or Friday, March twelfth?"),
        ("Next Friday at 3.|The later one.", "2027-03-12 15:00"),
        ("4/5 at 3pm", "April fifth or Tuesday, May fourth?"),
        ("4/5 at 3pm|In May.", "2027-05-04 15:00"),
        ("March 14th at 2:30 am", "no such time"),
        ("November 7th at 1:30 am", "comes twice"),
        ("Today at 9 am", "has passed"),
        ("February 30th at 3", "On which day?"),
    ],
)
def test_moments(turns, outcome):
    form = filled(MomentForm(NOW), turns)
    assert outcome in (f"{form.value:%Y-%m-%d %H:%M}" if form.value else form.follow_up)


def test_the_repeated_hour_is_the_one_that_the_caller_chose():
    first, second = (
        filled(MomentForm(NOW), f"November 7 at 1:30 am|{which}").value for which in ("First.", "The second.")
    )
    assert second.timestamp() - first.timestamp() == 3600


@pytest.mark.parametrize(
    "turns",
    [
        "March 5th, 1980.",
        "The fifth of March, nineteen eighty",
        "03051980#",
        "March 15, 1980|No, five.",
        "March 5, 80",
    ],
)
def test_birthdays(turns):
    assert filled(MomentForm(NOW, wants_time=False, past=True), turns).value.date() == date(1980, 3, 5)


@settings(derandomize=True, max_examples=200)
@given(st.text("ABDIMOSW0123456789", min_size=1, max_size=10))
def test_a_code_that_is_read_back_is_understood_as_itself(code):
    assert characters(spelled(in_groups(code), explain=True), letters=True) == code


WORDS = (
    "no not double oh 0 5 31 99 1980 1/2 31/31 10:30 at "
    "may friday next past to a B as in @ dot plus th - . é ٣ #"
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(st.sampled_from(WORDS.split()), max_size=7).map(" ".join), max_size=3))
def test_whatever_is_said_leaves_a_value_that_can_be_read_back_or_none(turns):
    birthday = MomentForm(NOW, wants_time=False, past=True)
    for form in (CodeForm(4, True), PhoneForm("US"), NameForm(), EmailForm(), MomentForm(NOW), birthday):
        for text in turns:
            form.is_whole(text)
            form.take(text, keyed=text.isdigit())
            assert form.value is None or form.spoken

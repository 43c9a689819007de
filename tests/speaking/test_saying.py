import re

import pytest

from voice_server.speaking.speech_text import Segmenter, Word


def words_of(text, language="en"):
    segmenter = Segmenter(language)
    return [word for clause in segmenter.feed(text) + segmenter.finish() for word in clause.words]


def spoken(text, language="en"):
    return " ".join(word.spoken for word in words_of(text, language))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("$40,", "forty dollars,"),
        ("$1", "one dollar"),
        ("$0.50", "fifty cents"),
        ("£1.01", "one pound and one penny"),
        ("€5k", "five thousand euros"),
        ("$1.5 million", "one point five million dollars"),
        ("-$5", "minus five dollars"),
        ("$5-$10", "five to ten dollars"),
        ("$20/month", "twenty dollars per month"),
        ("-3", "minus three"),
        ("3.14", "three point one four"),
        ("1,250", "one thousand two hundred and fifty"),
        ("10-20%", "ten to twenty percent"),
        ("21st", "twenty-first"),
        ("12500 dollars", "twelve thousand five hundred dollars"),
        ("750-1250 euros", "seven hundred and fifty to one thousand two hundred and fifty euros"),
        ("1990s", "nineteen nineties"),
        ("500-1000", "five hundred to one thousand"),
        ("3/4", "three quarters"),
        ("16:9", "sixteen to nine"),
        ("v1.2.3", "v one point two point three"),
        ("1 kg", "one kilogram"),
        ("6 ft. tall", "six feet tall"),
        ("-5°C", "minus five degrees Celsius"),
    ],
)
def test_amounts_are_said_as_a_person_would(text, said):
    assert spoken(text) == said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("2024-03-03", "March third, twenty twenty-four"),
        ("March 3", "March third"),
        ("in 1984.", "in nineteen eighty-four."),
        ("Since 1999 we ship", "Since nineteen ninety-nine we ship"),
        ("the year 1492", "the year fourteen ninety-two"),
        ("March third, 1985?", "March third, nineteen eighty-five?"),
        ("March 2024", "March twenty twenty-four"),
        ("May 3, 2024 at noon", "May third, twenty twenty-four at noon"),
        ("3 March 2024", "third of March, twenty twenty-four"),
        ("25/12/2024", "December twenty-fifth, twenty twenty-four"),
        ("01/02/2024", "one, two, twenty twenty-four"),
        ("3:30 pm", "three thirty PM"),
        ("14:05", "fourteen oh five"),
        ("9:00", "nine o'clock"),
        ("9am-5pm", "nine AM to five PM"),
        ("at 5 p.m.", "at five PM."),
    ],
)
def test_dates_and_times_are_said_without_guessing(text, said):
    assert spoken(text) == said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("(555) 123-4567", "five five five, one two three, four five six seven"),
        ("+44 20 7946 0958", "plus four four, two zero, seven nine four six, zero nine five eight"),
        ("90210", "nine zero two one zero"),
        ("SW1A 1AA", "S W one A one AA"),
        ("Your code is 1234.", "Your code is one two three four."),
    ],
)
def test_phone_numbers_and_codes_are_single_digits(text, said):
    assert spoken(text) == said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("2 * 3 = 6", "two times three equals six"),
        ("5 - 3", "five minus three"),
        ("a < b", "a less than b"),
        ("a != b", "a not equal to b"),
        ("user_name", "user name"),
        ("[[h3loU]]", "h three loU"),
        ("a.b@example.com.", "a dot b at example dot com."),
        ("https://www.example.com/a?b=1.", "example dot com."),
        ("Dr. Lee, e.g. today", "Doctor Lee, for example today"),
        ("St. Louis or 12 Main St.", "Saint Louis or twelve Main Street."),
    ],
)
def test_symbols_and_abbreviations_keep_their_meaning(text, said):
    assert spoken(text) == said


@pytest.mark.parametrize(
    "text",
    [
        "Refunded 1250 dollars",
        "1999 euros",
        "2024 items in stock",
        "a total of 1250",
        "we have 1500 left",
        "sold in 1950 stores",
        "in 1950 of them",
        "You paid in 1250.",
        "Rent for March 1250.",
        "In March 1950 people came",
        "On March 3, 1999 dollars were paid",
        "3 March 1999.50",
        "in 1999 kg",
        "from 1950-2050",
    ],
)
def test_an_amount_or_a_count_is_never_a_year(text):
    assert "thousand" in spoken(text) and not re.search("twelve|teen|twenty (twenty|fifty)", spoken(text))


@pytest.mark.parametrize(
    ("code", "text", "said"),
    [
        ("zh", "保存1500年", "保存一千五百年"),
        ("zh", "余额-5元", "余额负 五元"),
        ("de", "-1950 Euro", "minus eintausendneunhundertfünfzig Euro"),
        ("de", "1950: gut", "eintausendneunhundertfünfzig: gut"),
        ("fr", "-5 euros", "moins 5 euros"),
        ("es", "0.005", "0.005"),
    ],
)
def test_an_amount_keeps_its_sign_and_size_in_other_languages(code, text, said):
    assert spoken(text, code) == said


def test_a_word_keeps_its_written_form():
    assert words_of("Pay $5 million, now") == [
        Word("Pay", "Pay"),
        Word(" $5 million,", "five million dollars,"),
        Word(" now", "now"),
    ]


def test_a_huge_number_is_said_digit_by_digit():
    assert spoken("9" * 5000).split() == ["nine"] * 5000


def test_other_languages_are_cleaned_and_keep_their_ordinals():
    assert spoken("Am 3. März kostet es **5 €**.", "de_DE") == "Am 3. März kostet es fünf Euro."

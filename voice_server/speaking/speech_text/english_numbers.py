"""Decides what kind of number each run of digits is, and says it in English."""

import re

from voice_server.speaking.speech_text.dates import ORDINAL_SUFFIX, say_dates, say_times
from voice_server.speaking.speech_text.quantities import (
    CURRENCY,
    CURRENCY_NAME,
    NUMBER,
    cardinal,
    digits,
    ordinal,
    say_measures,
    say_money,
    year,
)

_NEGATIVE = re.compile(rf"(?:^|(?<=[ (=\"“~*]))[-−–](?={CURRENCY}?\.?\d)|(?<=\d-)-(?=\d)")
_NEGATIVE_AMOUNT = re.compile(rf"({CURRENCY})[-−](?=\d)")
_PHONE = re.compile(
    r"""(?<![\w$£€.,])(?:
        \+\d(?:[ .()-]{0,2}\d){6,14}
      | (?:1[ .-])?(?:\(\d{3}\)[ -]?|\d{3}[ .-])\d{3}[ .-]\d{4}
      | \(?0\d{1,4}\)?(?:[ -]\d{2,8}){1,4}(?<=[\d -]{7})
      | \d{4}(?:\ \d{4}){2,3}
      | \d{5}-\d{4}
      | (?!\d\d0-\d\d00)\d{3}-\d{4}   # but 500-1000 is a range
      | \d+(?:-\d+){2,}
    )(?!\d)""",
    re.VERBOSE,
)
_CODE_CUE = re.compile(
    r"\b(?:code|zip|postcode|pin|passcode|otp|extension|ext|call|dial|ending in"
    r"|(?:phone|account|order|card|reference|confirmation|tracking|booking) number)\b[.:]?(?: is:?)?$",
    re.IGNORECASE,
)
_CUED_CODE = re.compile(r"^(\W?)(\d{3,}(?:[ -]\d+)*)(?=[^\w%]*$)")
_MIXED_CODE = re.compile(r"\b(?:[A-Z]+\d+[A-Z][A-Z\d]*|[A-Z]+-?\d{4,}|\d+[A-Z]+\d[A-Z\d]*)\b")
_DOTTED = re.compile(r"(?<!\d)\d+(?:\.\d+){2,}")
_RATIO = re.compile(r"(?<=\d):(?=\d)")
_ORDINAL = re.compile(rf"(?<![\d,])(\d[\d,]*){ORDINAL_SUFFIX}\b")
_DECADE = re.compile(r"['’]?\b((?:1\d|20)?\d0)['’]?s\b")
_SHORT_THOUSANDS = re.compile(r"(?<=\d)k\b")
_OPERATOR = re.compile(r"(?<=[\d)])(?: ?(\*\*|[x^]) ?| ([-/]) |(-)(?=[\d.]+ ?=))(?=[-\d($£€])")
_OPERATOR_NAMES = {
    "-": "minus",
    "/": "divided by",
    "x": "times",
    "^": "to the power of",
    "**": "to the power of",
}
_SPACED_RANGE = re.compile(rf"^(\W?{NUMBER}%?) - (?={CURRENCY}|{NUMBER} ?[A-Za-z%°]{{1,4}}\W*$)")
_NUMBER = re.compile(NUMBER)
_LAST_AMOUNT = re.compile(r"(?<![\w.,:/-])(-?)([1-9]\d*)(?:[-–]([1-9]\d*))?$")


def say_numbers(text: str, before: str, following: str) -> str:
    """Write out the numbers in `text`. Each step replaces what it recognises, so specific ones go first."""
    if re.match(CURRENCY_NAME, following):  # an amount, however much it looks like a code
        text = _LAST_AMOUNT.sub(_say_amount, text)
    elif _CODE_CUE.search(before):
        text = _CUED_CODE.sub(lambda m: m[1] + digits(m[2]), text)
    text = _NEGATIVE.sub(" minus ", _NEGATIVE_AMOUNT.sub(r"-\1", text))
    text = say_dates(text, before, following)
    text = _PHONE.sub(lambda m: ("plus " if m[0][0] == "+" else "") + digits(m[0]), text)
    text = say_money(say_times(text))
    text = _SPACED_RANGE.sub(r"\1 to ", text)
    text = _OPERATOR.sub(lambda m: f" {_OPERATOR_NAMES[m[1] or m[2] or m[3]]} ", text)
    text = _RATIO.sub(" to ", text)
    text = _DOTTED.sub(lambda m: " " + " point ".join(map(cardinal, m[0].split("."))), text)
    text = _MIXED_CODE.sub(lambda m: " ".join(digits(c) or c for c in m[0].replace("-", "")), text)
    text = say_measures(_SHORT_THOUSANDS.sub(" thousand", text))
    text = _ORDINAL.sub(lambda m: ordinal(m[1]), text)
    text = _DECADE.sub(lambda m: re.sub("y$", "ie", year(m[1])) + "s", text)
    return _NUMBER.sub(_say_bare_number, text)


def _say_amount(match: re.Match[str]) -> str:
    sign, *ends = match.groups()
    return "minus " * bool(sign) + " to ".join(cardinal(end) for end in ends if end)


def _say_bare_number(match: re.Match[str]) -> str:
    number, text = match[0], match.string
    if not number.isdigit():
        words = cardinal(number)
    elif (len(number) > 1 and number[0] == "0") or (len(number) > 4 and not number.endswith("000")):
        words = digits(number)
    else:
        words = cardinal(number)
    left = " " if text[: match.start()][-1:].isalpha() else ""
    right = " " if text[match.end() :][:1].isalpha() else ""
    return left + words + right

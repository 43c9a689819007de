"""English words for a single number."""

import re

from num2words import num2words

NUMBER = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_DIGIT_NAMES = [str(num2words(digit)) for digit in range(10)]
_MOST_DIGITS = 15  # beyond trillions a listener is better served by digits
_MOST_GROUPED_DIGITS = 36  # commas show that it is a quantity all the same


def digits(text: str) -> str:
    """Say each digit, with a pause between groups."""
    groups = re.findall(r"\d+", text)
    return ", ".join(" ".join(_DIGIT_NAMES[int(digit)] for digit in group) for group in groups)


def cardinal(text: str) -> str:
    whole, _, fraction = text.replace(",", "").partition(".")
    words = _spell(whole, "cardinal", _MOST_GROUPED_DIGITS if "," in text else _MOST_DIGITS) if whole else ""
    return f"{words} point {digits(fraction)}".lstrip() if fraction else words


def ordinal(text: str) -> str:
    return _spell(text.replace(",", ""), "ordinal")


def year(text: str) -> str:
    return _spell(text, "year")


def _spell(whole: str, form: str, most_digits: int = _MOST_DIGITS) -> str:
    if len(whole) > most_digits:
        return digits(whole)
    # The synthesiser would pause at the commas of "one thousand, two hundred".
    return str(num2words(int(whole), to=form)).replace(",", "")

"""Says amounts, percentages and times of day in the shipped languages other than English."""

import re

from num2words import num2words

from voice_server.languages import language_of

_MOST_DIGITS = 12
_NUMBER = r"[0-9]+(?:[.,][0-9]+)*"
_EXPRESSION = re.compile(
    r"(?<![A-Za-z0-9:.,])(?:(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])"
    rf"|(?P<before>[$€¥])?(?P<number>{_NUMBER})(?P<after>[%€$])?)(?![A-Za-z0-9]|[.,:][0-9])"
)
# After an earlier number in the word, as in "3天-5天", it marks a range.
_NEGATIVE = re.compile(r"^([^A-Za-z0-9-]*)[-−](?=[$€¥]?[0-9])")
# Any other number before 年 may be a count of years.
_CHINESE_YEAR = re.compile(r"(?:19|20)[0-9]{2}年|[0-9]{4}年[0-9]{1,2}月")
_CHINESE_DIGITS = "零一二三四五六七八九"


def say_foreign_numbers(text: str, code: str) -> str:
    """Write out the numbers in `text`. Leave an unclear one, such as a German "3.", for the voice to read."""
    if not (words := language_of(code).numbers):
        return text
    if text.rstrip(".,;!?") in words and not text[0].isalpha():  # a sign that stands apart from its number
        return words[text[0]].format(number="").strip() + text[1:]
    text = _NEGATIVE.sub(rf"\1{language_of(code).values['minus']} ", text)
    may_be_a_group = "groups_with_spaces" in words and re.fullmatch(r"(?:\w+ )?\W*[0-9]{1,3}\W*", text)
    if may_be_a_group or (code == "de" and re.fullmatch(r"[0-9]{1,2}\.|[0-9]+:[0-9]+", text)):
        return text

    def spoken(found: re.Match[str]) -> str:
        if found["hour"]:
            hour, minute = (_cardinal(found[part].lstrip("0") or "0", code) for part in ("hour", "minute"))
            return words["time"].format(hour=hour, minute=minute * (found["minute"] != "00")).strip()
        is_year = _CHINESE_YEAR.match(text, found.start())
        if not (number := _digits(found["number"], code) if is_year else _decimal(found["number"], code)):
            return found[0]
        return words.get(found["before"] or found["after"] or "", "{number}").format(number=number)

    return _EXPRESSION.sub(spoken, text)


def _decimal(written: str, code: str) -> str | None:
    words = language_of(code).numbers
    whole, _, fraction = written.partition(words["decimal_mark"])
    if not re.fullmatch(r"[0-9]+|[1-9][0-9]{0,2}([.,][0-9]{3})+", whole) or not (fraction or "0").isdigit():
        return None  # a date, or a version
    parts = [_cardinal(re.sub("[.,]", "", whole), code)]
    parts += [words["point"], _digits(fraction, code)] if fraction else []
    return ("" if code == "zh" else " ").join(parts)


def _cardinal(digits: str, code: str) -> str:
    if len(digits) > (10 if code == "zh" else _MOST_DIGITS) or (digits.startswith("0") and len(digits) > 1):
        return _digits(digits, code)  # a phone number or a code
    return _chinese(int(digits)) if code == "zh" else str(num2words(int(digits), lang=code))


def _digits(digits: str, code: str) -> str:
    return ("" if code == "zh" else " ").join(_cardinal(digit, code) for digit in digits)


def _chinese(number: int, *, leading: bool = True) -> str:
    """Write a number in Chinese, which num2words does not have."""
    for size, unit in ((10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if number >= size:
            count, rest = divmod(number, size)
            head = "" if leading and (size, count) == (10, 1) else _chinese(count, leading=leading)
            return head + unit + ("零" * (rest * 10 < size) + _chinese(rest, leading=False) if rest else "")
    return _CHINESE_DIGITS[number]

"""Joins a template's words and its values, so that speech does not read two of them as one number or date."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from voice_server.languages import Language
from voice_server.tools.spelling import spelled

_ENDS_IN_LINK = re.compile(r"(?://|www\.|\.[a-z]+[/?#:])\S*\Z")
_ENDS_IN_CURRENCY = re.compile(r"[A-Z]{0,3}([$£€¥₹]) ?\Z")
_LIKE_A_YEAR = re.compile("[12][0-9]{3}")
_COUNT_OF_YEARS = re.compile("年(?![0-9]{1,2}月)")


class Part(NamedTuple):
    text: str
    kind: Literal["words", "value", "date"] = "words"  # the pieces of a formatted date belong together


def joined(parts: Sequence[Part], language: Language) -> str:
    text, after_value = "", False
    for index, (words, kind) in enumerate(parts):
        if is_value := kind == "value":
            following = "".join(part.text for part in parts[index + 1 :])
            if _LIKE_A_YEAR.fullmatch(words) and _is_read_as_year(text, following, language):
                words = f"{int(words):,}"
            text, words = _around_currency(text, words, language)
        if kind != "words" and _ENDS_IN_LINK.search(text):
            text += " "  # of a link, only the host is said
        text = _apart(text, words, language) if is_value or after_value else text + words
        after_value = is_value or (after_value and not words.strip())
    return text


def _is_read_as_year(before: str, following: str, language: Language) -> bool:
    if language.code == "en":
        return bool(re.search(rf"\b(?:[Ii]n|[Ss]ince|{_month(language)}\.?(?: \S+)?)\s+\Z", before))
    return language.code == "zh" and bool(_COUNT_OF_YEARS.match(following))


def _around_currency(before: str, value: str, language: Language) -> tuple[str, str]:
    """A currency's sign is read only straight before a digit."""
    if not (currency := _ENDS_IN_CURRENCY.search(before)) or value[:1].isdigit():
        return before, value
    minus = language.values["minus"]
    if negative := re.match(f"(?:{minus}|{language.symbols['-']}) (?=[0-9])", value):
        return f"{before[: currency.start()]}{minus} {currency[0]}", value[negative.end() :]
    return f"{before[: currency.start(1)].rstrip()} {spelled(currency[1], language)} ".lstrip(), value


def _apart(before: str, after: str, language: Language) -> str:
    left, right = before.rstrip(), after.lstrip()
    if re.search(r"[0-9]/\Z", left) and right[:1].isdigit():  # not a fraction
        return f"{left[:-1]} {language.symbols['/']} {right}"
    if re.search(r"[0-9],?\Z", left) and right[:1].isdigit():
        return f"{left.removesuffix(',')}, {right}"
    if language.code == "en":
        month, day = _month(language), r"(?<![\w.,:-])[0-9]{1,2}(?!\w|[.,:][0-9])"
        day_follows = re.search(rf"\b{month}\.?\Z", left) and re.match(day, right)
        if day_follows or (re.search(rf"{day}\Z", left) and re.match(month, right)):
            return f"{left}, {right}"
    return before + after


def _month(language: Language) -> str:
    """A pattern for any month's name, whole or shortened."""
    names = language.values["months"].split()
    return rf"(?:{'|'.join(name[:length] for name in names for length in (len(name), 4, 3))})\b"

"""Writes a value by its type, so that the caller hears just what a tool will get."""

import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from enum import Enum
from typing import Any

from voice_server.languages import Language
from voice_server.tools.spelling import spelled

MOST_DIGITS = 36  # on either side of the point
MOST_CHARACTERS = 4000
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
LEAST_CARD_NUMBER = 10**12
_ISO_DATE = re.compile(
    r"[12]\d{3}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d(?::?[0-5]\d)?)?)?"
)
_CLOCK = re.compile(r"(?:0[0-9]|1[3-9]|2[0-3]):[0-5][0-9](?::00)?")  # "10:30" may mean either half of the day


class Unsayable(ValueError):
    """A value cannot be read out. The message says why, and does not hold the value."""


def worded(value: Any, language: Language) -> str:
    """Return a value as text to say. Raise `Unsayable` if it has no such form, or is too long."""
    words = language.values
    match value:
        case None | bool():
            return words[str(value).lower()]
        case Enum():
            return _named(
                value.value if isinstance(value.value, str) else value.name or value.value, language
            )
        case int() | float() | Decimal():
            return _quantity(_exact(value), language)
        case str() if len(value) > MOST_CHARACTERS:
            raise Unsayable("a text is too long")
        case str() if moment := _iso_date(value):
            return worded(moment, language)
        case str() if _CLOCK.fullmatch(value) and language.code == "en":
            return worded(time.fromisoformat(value), language)
        case str():
            return spelled(value, language) or words["empty"]
        case bytes():
            return worded(value.decode(errors="surrogateescape"), language)
        case datetime():
            return f"{worded(value.date(), language)}, {_time_of_day(value, language)}"
        case date():
            name = words["months"].split()[value.month - 1]
            numbers = {"year": value.year, "month": value.month, "day": value.day, "name": name}
            return words["date"].format(weekday=WEEKDAYS[value.weekday()], **numbers)
        case time():
            return _time_of_day(value, language)
        case timedelta():
            return words["seconds"].format(number=worded(value.total_seconds(), language))
    if (parts := parts_of(value)) is not None:
        pairs = (f"{_named(key, language)} {worded(part, language)}" for key, part in parts.items())
        return ", ".join(pairs) or words["empty"]
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [worded(item, language) for item in value]
        return ("; " if any(", " in item for item in items) else ", ").join(items) or words["empty"]
    if hasattr(value, "get_secret_value"):
        return words["secret"]
    if str(value) == object.__repr__(value):
        raise Unsayable(f"a {type(value).__name__} has no text")
    return worded(str(value), language)


def worded_as(value: float | Decimal, spec: str, language: Language) -> str:
    """Word a number in a format such as `.2f`, unless that would show another number."""
    with suppress(ValueError, InvalidOperation):
        shown = re.sub("[ ,_]", "", format(value, spec))
        number, is_share = Decimal(shown.removesuffix("%")), shown.endswith("%")
        if number == _exact(value) * (100 if is_share else 1):
            is_padded = re.fullmatch("0[0-9]+", shown)  # such as minutes
            return shown if is_padded else _quantity(number, language) + "%" * is_share
    return worded(value, language)


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """Return the named parts of a mapping, a model, a dataclass or a named tuple, or else None."""
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "model_dump"):  # which would leave out or change some fields
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return dict(value._asdict()) if hasattr(value, "_asdict") else None


def _iso_date(text: str) -> date | None:
    if found := _ISO_DATE.fullmatch(text):
        with suppress(ValueError):  # no such day or hour
            return (datetime if found["time"] else date).fromisoformat(text)
    return None


def _named(name: Any, language: Language) -> str:
    if isinstance(name, str):
        name = re.sub(r"(?<=[^\W_])_(?=[^\W_])", " ", name)
    return worded(name, language)


def _exact(number: float | Decimal) -> Decimal:
    return Decimal(repr(number).removesuffix(".0")) if isinstance(number, float) else Decimal(number)


def _quantity(number: Decimal, language: Language) -> str:
    if not number.is_finite() or max(number.adjusted() + 1, -int(number.as_tuple().exponent)) > MOST_DIGITS:
        raise Unsayable(f"a number is not finite, or has over {MOST_DIGITS} digits")
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    # Commas mark a quantity in English, and a fraction elsewhere. They would hide a card from its mask.
    if language.code == "en" and (int(whole) < LEAST_CARD_NUMBER or whole.endswith("000")):
        whole = f"{int(whole):,}"
    if fraction and (mark := "." if language.code == "en" else language.numbers.get("decimal_mark")):
        whole += mark + fraction
    elif fraction:  # which mark this language's voice takes for the point is not known
        whole += f" {language.symbols['.']} {' '.join(fraction)}"
    return f"{language.values['minus']} {whole}" if number < 0 else whole


def _time_of_day(moment: time | datetime, language: Language) -> str:
    words = f"{moment.hour}:{moment.minute:02}"
    if language.code == "en":
        minutes = f":{moment.minute:02}" if moment.minute else ""
        words = f"{moment.hour % 12 or 12}{minutes} {'AM' if moment.hour < 12 else 'PM'}"
    if seconds := moment.second + Decimal(moment.microsecond) / 1_000_000:
        words += f", {language.values['seconds'].format(number=_quantity(seconds, language))}"
    if (offset := moment.utcoffset()) is None:
        return words
    hours = worded(round(offset / timedelta(hours=1), 2), language)
    sign = f"{language.symbols['+']} " * (offset > timedelta())
    return f"{words} UTC {sign}{hours}" if offset else f"{words} UTC"

"""Converts the caller's words for a field by its type. What is not sure gives None, never a guess."""

import re
from datetime import date, time
from typing import Any

from voice_server.choosing.fields import Field
from voice_server.details import calendar_words
from voice_server.details.amounts import amount, whole_number
from voice_server.details.forms import EmailForm
from voice_server.details.spelling import DIGIT_NAMES, REPEATS, characters, with_digits
from voice_server.languages.cues import plain
from voice_server.understanding.queries import in_words

# Hours that people name with no "AM" or "PM" and are understood. Seven and eight may be either.
USUAL_HOURS = range(9, 19)
_DICTATED = re.compile(rf"(?i)(?:(?:[a-z]|oh|[a-z]*[0-9]\w*|{'|'.join([*DIGIT_NAMES, *REPEATS])})\b[ ,.-]*)+")


class UnsureHalf(Exception):
    """A time may be in the morning or in the evening."""

    def __init__(self, clock: time) -> None:
        self.clock = clock


def converted(field: Field, words: str, turn: str, today: date, before: Any = None) -> Any:
    """Return the value of `words`, which are part of `turn`. `before` is the value that they correct."""
    match field.parameter.kind:
        case "int":
            return whole_number(words)
        case "float":
            return None if (number := amount(words)) is None else float(number) if number % 1 else int(number)
        case "date":
            days, _ = calendar_words.find_days(
                calendar_words.normalised(words), today, past=_is_past(field), known=before
            )
            return days[0] if len(days) == 1 else None
        case "time":
            return _time(words, turn, before)
    return _text(field, words.strip(' ,.;:!?"')) or None


def named_choices(field: Field, words: str) -> list[Any]:
    """Return the choices that stand in the words letter for letter, or in the plural. A longer name wins."""
    said = f" {plain(with_digits(words))} "
    names = {plain(with_digits(in_words(str(option)))): option for option in field.options}
    found = [name for name in names if re.search(rf" {re.escape(name.removesuffix('s'))}(e?s)? ", said)]
    return [names[name] for name in found if not any(name != other and name in other for other in found)]


def in_half(clock: time, words: str) -> time | None:
    """Return a time in the half of the day that the words name, if they name one."""
    half = calendar_words.half_of_day_in(calendar_words.normalised(words))
    return clock.replace(hour=clock.hour % 12 + 12 * (half == "pm")) if half else None


def _is_past(field: Field) -> bool:
    return bool(re.search(r"birth|born|dob", field.name.lower()))


def _time(words: str, turn: str, before: time | None) -> time | None:
    if not (found := calendar_words.find_time(calendar_words.normalised(words), bare=True)):
        return None
    clock, is_open = found
    without_greeting = re.sub(r"(?i)\bgood \w+", "", turn)
    if not is_open or (named := in_half(clock, words) or in_half(clock, without_greeting)):
        return named if is_open else clock
    both = [clock.replace(hour=clock.hour % 12 + later) for later in (0, 12)]
    if before:
        return min(both, key=lambda each: abs(each.hour - before.hour))
    if usual := [each for each in both if each.hour in USUAL_HOURS]:
        return usual[0]
    raise UnsureHalf(clock)


def _text(field: Field, words: str) -> str:
    """Return words as they were said, except that a dictated code or address is written as one."""
    if "mail" in field.name.lower() and "@" not in words and (form := EmailForm()).take(words, keyed=False):
        return form.value or words
    digits = with_digits(words)
    is_spoken = digits != words or bool(re.search(r"(?<!\w)\w[ ,.-]+\w(?!\w)", words))
    is_code = (
        is_spoken
        and _DICTATED.fullmatch(digits)
        and not re.search(r"(?i)[0-9] ?(st|nd|rd|th|[ap]\.?m)\b", digits)
    )
    is_moment = re.search(r"time|hour|when|day|date", field.name.lower())
    return characters(words, letters=True) if is_code and not is_moment else words

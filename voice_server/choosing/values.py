"""Converts the caller's words for a field by its type. What is not sure gives None, never a guess."""

import re
from dataclasses import dataclass
from datetime import date, time
from typing import Any, NamedTuple, cast

from voice_server.choosing.fields import Field
from voice_server.details import calendar_words
from voice_server.details.amounts import amount, numbers_in, whole_number
from voice_server.details.forms import EmailForm
from voice_server.details.moments import day_among, place_in
from voice_server.details.spelling import DIGIT_NAMES, REPEATS, characters, with_digits
from voice_server.languages.cues import plain
from voice_server.understanding.queries import in_words

# Hours that people name with no "AM" or "PM" and are understood. Seven and eight may be either.
USUAL_HOURS = range(9, 19)
SMALL_HOURS = 5  # before which "at night" is after midnight
_DICTATED = re.compile(rf"(?i)(?:(?:[a-z]|oh|[a-z]*[0-9]\w*|{'|'.join([*DIGIT_NAMES, *REPEATS])})\b[ ,.-]*)+")
_BESIDE_A_DAY = re.compile(
    rf"\b(on|the|this|coming|please|morning|afternoon|evening|night|tonight|{calendar_words.WEEKDAYS})\b"
)
_NEGATION = re.compile(r"\b(no|not|non|without|never)\b|n't\b")
_DENIAL = re.compile(r"(?i)(\bnot|n['’]t)( (on|at|in|for|to|the))* \W?$")  # "no" more often corrects
NEAR_WORDS = 3  # on either side of a value, that may qualify it


class Words(NamedTuple):
    """The words of a value, between the rest of their turn."""

    before: str
    own: str
    after: str = ""
    of_day: str = ""  # for a time, the words in which the same turn gives its day

    @property
    def are_denied(self) -> bool:
        """Whether they say what the value is not."""
        return bool(_DENIAL.search(self.before))

    @property
    def with_near_ones(self) -> str:
        """The words with their nearest neighbours in the same clause."""
        before, after = re.split("[,.;?!]", self.before)[-1], re.split("[,.;?!]", self.after)[0]
        return " ".join([*before.split()[-NEAR_WORDS:], self.own, *after.split()[:NEAR_WORDS]])


@dataclass(frozen=True)
class Either:
    """Two days or two times, of which the caller must say which they mean."""

    earlier: date | time
    later: date | time

    @property
    def question(self) -> str:
        if isinstance(self.earlier, time):
            return "Is that in the morning or in the evening?"
        days = " or ".join(f"{day:%B} {day.day}" for day in (self.earlier, cast(date, self.later)))
        return f"Do you mean {days}?"

    def picked(self, text: str) -> date | time | None:
        """Return the one that a reply names, if it does. Any other reply is read anew."""
        said = calendar_words.normalised(text)
        if isinstance(self.earlier, time):
            half = None if re.search(r"[0-9]", said) else calendar_words.half_of_day_in(said)
            return {"am": self.earlier, "pm": self.later}.get(half or "")
        return day_among((self.earlier, cast(date, self.later)), said, place_in(said))


def converted(field: Field, words: Words, today: date, before: Any = None) -> Any:
    """Return the value of some words, or an `Either`. `before` is the value that they correct."""
    match field.parameter.kind:
        case "int":
            return whole_number(words.own)
        case "float":
            unit = re.match(r"(?i) ?(cents?|pence|p|grand|k)\b", words.after)
            number = amount(words.own + (unit[0] if unit else ""))
            return None if number is None else float(number) if number % 1 else int(number)
        case "date":
            return _day(field, words, today, before)
        case "time":
            return _time(words, before)
    return _text(field, words.own.strip(' ,.;:!?"')) or None


def named_choices(field: Field, words: Words) -> list[Any]:
    """Return the choices that stand in the words letter for letter, or in the plural, and are not negated."""
    said = f" {plain(with_digits(words.own))} "
    names = {plain(with_digits(in_words(str(option)))): option for option in field.options}
    if _NEGATION.search(plain(words.with_near_ones)):
        return []
    found = [name for name in names if re.search(rf" {re.escape(name.removesuffix('s'))}(e?s)? ", said)]
    return [names[name] for name in found if not any(name != other and name in other for other in found)]


def _day(field: Field, words: Words, today: date, before: date | None) -> date | Either | None:
    said, is_last = re.subn(r"\blast\b", "", calendar_words.normalised(words.own))
    is_past = bool(
        is_last
        or re.search(r"(?i)\blast $", words.before)
        or re.search(r"birth|born|dob", field.name.lower())
    )
    days, rest = calendar_words.find_days(said, today, past=is_past, known=before)
    if re.search(r"\w", _BESIDE_A_DAY.sub("", rest)):  # such as "a week from", which changes the day
        return None
    return Either(*sorted(days)) if len(days) == 2 else days[0] if days else None


def _time(words: Words, before: time | None) -> time | Either | None:
    if len(numbers_in(said := calendar_words.normalised(words.own))) > 2 or re.search(
        r"\b(or|no|not)\b", said
    ):
        return None
    if not (found := calendar_words.find_time(said, bare=True)):
        return None
    clock, is_open = found
    if not is_open:
        return clock
    morning, evening = (clock.replace(hour=clock.hour % 12 + later) for later in (0, 12))
    near = calendar_words.normalised(re.sub(r"(?i)\bgood \w+", "", f"{words.with_near_ones} {words.of_day}"))
    if half := calendar_words.half_of_day_in(said) or calendar_words.half_of_day_in(near):
        is_small_hours = "night" in near and morning.hour < SMALL_HOURS
        return morning if half == "am" or is_small_hours else evening
    if before:
        return min(morning, evening, key=lambda each: abs(each.hour - before.hour))
    return next((each for each in (morning, evening) if each.hour in USUAL_HOURS), Either(morning, evening))


def _text(field: Field, words: str) -> str:
    """Return words as they were said, except that a dictated code or address is written as one."""
    if "mail" in field.name.lower() and "@" not in words and (form := EmailForm()).take(words, keyed=False):
        return form.value or words
    digits = with_digits(words)
    is_spoken = digits != words or bool(re.search(r"(?<!\w)\w[ ,.-]+\w(?!\w)", words))
    is_code = (
        is_spoken
        and _DICTATED.fullmatch(digits)
        and not re.search(r"(?i)[0-9] ?(st|nd|rd|th|[ap]\.?m)\b|[0-9]\.[0-9]", digits)
    )
    is_moment = re.search(r"time|hour|when|day|date", field.name.lower())
    return characters(words, letters=True) if is_code and not is_moment else words

"""Finds the day and the time in a sentence. dateparser works out which day the words mean."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

from voice_server.details.spelling import with_digits

MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
WEEKDAYS = "monday|tuesday|wednesday|thursday|friday|saturday|sunday"
NTH = r"(\d{1,2})(?:st|nd|rd|th)?\b"
YEAR = r"(?:,? (?:of )?(\d{4}|\d\d(?![\d:.]\d| ?[ap]m| o'clock))\b)?"
CLOCK = re.compile(
    r"(?P<lead>(?:at|around|about|make it) )?"
    r"(?:(?P<part>half|quarter|\d{1,2})(?: minutes)? (?P<side>past|after|to) )?"
    r"\b(?P<hour>[01]?\d|2[0-3])(?:[:. -]?(?:oh )?(?P<minute>[0-5]\d|(?<=oh )\d))?(?![\d/]|st|nd|rd|th)"
    r"(?P<mark> ?[ap]m\b| o'clock)?"
)
HALVES = {"am": r"(?<![a-z])(?<!i )am\b|morning", "pm": r"(?<![a-z])pm\b|afternoon|evening|night"}


def normalised(text: str) -> str:
    """Return the text in lower case, with numbers, noon and midnight in digits."""
    text = re.sub(r"\b([ap])\.? ?m\b\.?", r"\1m", text.lower().replace("’", "'"))
    text = with_digits(text.replace("noon", "#").replace("after#", "afternoon").replace("mid#", "#"))
    text = re.sub(r"\b(19|20)[ -](\d\d)\b(?! ?[ap]m)", r"\1\2", text)  # "nineteen eighty"
    return re.sub(r"#|\bmidday\b", "at 12:00 pm", text).replace("midnight", "at 12:00 am")


def find_days(text: str, today: date, *, past: bool, known: date | None) -> tuple[list[date], str]:
    """Return the days that the words may mean, and the words that are left."""
    for pattern, read in (
        (r"\b\d{4}-\d\d-\d\d\b", lambda m: [_parse(m[0], today, past, "YMD")]),
        (rf"\b(?:the )?{NTH} of ({MONTHS}){YEAR}", lambda m: [_named(m[2], m[1], m[3], today, past)]),
        (rf"\b({MONTHS}),? (?:the )?{NTH}(?!:){YEAR}", lambda m: [_named(m[1], m[2], m[3], today, past)]),
        (rf"\b(?:the )?{NTH} ({MONTHS}){YEAR}", lambda m: [_named(m[2], m[1], m[3], today, past)]),
        (
            r"\b\d{1,2}/\d{1,2}(/\d{2,4})?\b|\b\d{1,2}([-. ])\d{1,2}\2\d{4}\b",
            lambda m: _either_order(m[0], today, past),
        ),
        (r"\b(?:the )?(\d{1,2})(?:st|nd|rd|th)\b", lambda m: [_nth(int(m[1]), today, known)]),
        (
            rf"\b(next week,? (?:on )?|next )?({WEEKDAYS})(,? (?:of )?next week)?",
            lambda m: _weekday(m, today, past),
        ),
        (r"\bday after tomorrow\b", lambda m: [_parse("in 2 days", today, past)]),
        (
            r"\b(today|tomorrow|yesterday|in (?:\d+|a) (?:day|week|month)s?)\b",
            lambda m: [_parse(m[0], today, past)],
        ),
        (r"\b(?=tonight|this (morning|afternoon|evening))", lambda m: [today]),
    ):
        if found := re.search(pattern, text):
            days = list(dict.fromkeys(filter(None, read(found))))
            return days, f"{text[: found.start()]} ; {text[found.end() :]}"
    return [], text


def find_time(text: str, *, bare: bool) -> tuple[time, bool] | None:
    """Return the time, and whether it could be AM or PM. A number alone counts only with `bare`."""
    for found in reversed(list(CLOCK.finditer(text))):
        if bare or any(found[name] for name in ("lead", "side", "minute", "mark")) or half_of_day_in(text):
            hour, part = int(found["hour"]), found["part"] or "0"
            offset = {"half": 30, "quarter": 15}.get(part) or int(part)
            moment = datetime(2000, 1, 2, hour, int(found["minute"] or 0))
            moment += timedelta(minutes=-offset if found["side"] == "to" else offset)
            return moment.time(), 1 <= hour <= 12 and not found["hour"].startswith("0")
    return None


def half_of_day_in(text: str) -> str | None:
    """Return "am" or "pm", if the words say which."""
    return next((half for half, pattern in HALVES.items() if re.search(pattern, text)), None)


def _parse(words: str, today: date, past: bool, order: str = "MDY") -> date | None:
    import dateparser  # it takes half a second to load, which a call with no dates need not pay

    base = datetime.combine(today, time())
    settings: Any = {
        "RELATIVE_BASE": base,
        "PREFER_DATES_FROM": "past" if past else "future",
        "DATE_ORDER": order,
    }
    with suppress(ValueError, OverflowError):
        return (found := dateparser.parse(words, languages=["en"], settings=settings)) and found.date()
    return None


def _named(month: str, day: str, year: str | None, today: date, past: bool) -> date | None:
    if past and not year:
        return None
    # From yesterday, so that today's own date is not put off by a year.
    found = _parse(f"{month} {day} {year or ''}", today - timedelta(days=0 if past else 1), past)
    return found if found and found.day == int(day) else None


def _either_order(words: str, today: date, past: bool) -> list[date | None]:
    numbers = re.findall(r"\d+", words)
    if past and len(numbers) < 3:
        return []
    return [_parse("/".join(numbers), today, past, order) for order in ("MDY", "DMY")]


def _nth(number: int, today: date, known: date | None) -> date | None:
    start = known.replace(day=1) if known and known.replace(day=1) != today.replace(day=1) else today
    return next((day for days in range(62) if (day := start + timedelta(days)).day == number), None)


def _weekday(found: re.Match[str], today: date, past: bool) -> list[date | None]:
    """Return the days that a weekday may mean: on a Monday, "next Friday" may be this week's or next."""
    if not (day := _parse(found[2], today, past)):
        return []
    this_week = day.isocalendar()[:2] == today.isocalendar()[:2]
    if not this_week or not (found[1] or found[3]):
        return [day]
    return [day + timedelta(7)] if "week" in found[0] else [day, day + timedelta(7)]

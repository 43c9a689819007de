"""Says dates, years and times of day in English."""

import re

from voice_server.speaking.speech_text.quantities import cardinal, ordinal, year

# Not from `calendar`, whose names follow the process's locale.
_MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
WEEKDAYS = "(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
MONTH = "(?:" + "|".join([*_MONTHS, "Sept", *(name[:3] for name in _MONTHS)]) + ")"
SHORT_MONTH = "(?:" + "|".join(["Sept", *(name[:3] for name in _MONTHS if len(name) > 3)]) + ")"
MERIDIEM = r"(?:[apAP]\.[mM]\b\.?|[apAP][mM]\b)"
DAY = r"(?:3[01]|[12]\d|0?[1-9])"
ORDINAL_SUFFIX = "(?:st|nd|rd|th)"

_DAYS = rf"(?P<day>{DAY}){ORDINAL_SUFFIX}?(?:[-–](?P<last>{DAY}){ORDINAL_SUFFIX}?)?(?!\w|[.,:]\d)"
_NAMED_MONTH = rf"(?P<month>{SHORT_MONTH}\.(?= \d)|{MONTH}\b)"
_FOUR_DIGITS = r"(?P<year>[12]\d{3})(?![\w%]|[.,]\d)"
_YEAR = rf"(?:,? {_FOUR_DIGITS})?"
_MONTH_FIRST = re.compile(rf"\b{_NAMED_MONTH} {_DAYS}{_YEAR}")
_DAY_FIRST = re.compile(rf"(?<![\w.,:$£€]){_DAYS} {_NAMED_MONTH}{_YEAR}")
_MONTH_AND_YEAR = re.compile(rf"\b{_NAMED_MONTH} {_FOUR_DIGITS}")
_DAY_IN_WORDS = "|".join(ordinal(str(day)) for day in range(1, 32))
_YEAR_CUE = re.compile(rf"\b(?:[Ii]n|[Ss]ince|(?P<sure>[Tt]he year)|{MONTH} (?:{_DAY_IN_WORDS}),?)$")
_ISO = re.compile(rf"\b([12]\d{{3}})[-/](0[1-9]|1[0-2])[-/]({DAY})(?:(T)(?=\d)|\b)")
_NUMERIC = re.compile(r"(?<![\w./])(\d\d?)([/.-])(\d\d?)\2([12]\d{3})\b")
_CLOCK = rf"\d\d?(?::\d\d)?(?: ?{MERIDIEM})?"
_TIME_RANGE = re.compile(rf"(?<![\d:-])({_CLOCK}) ?[-–] ?(?=\d\d?(?::\d\d| ?{MERIDIEM}))")
_TIME = re.compile(
    rf"(?<![\w:.,])(2[0-4]|[01]?\d)(?:(?::|\.(?=\d\d ?{MERIDIEM}))([0-5]\d)(?::([0-5]\d))?)?"
    rf"(?: ?({MERIDIEM}))?(?!\d)"
)

_LIKELY_YEARS = range(1900, 2100)  # "rent for March 1250" and "you paid in 1500" are amounts
_ANY_YEAR = range(1000, 3000)
# What cannot be the thing counted: a pause, a time of day, or the start of a clause.
_NOTHING_COUNTED = re.compile(
    r"""[.,;:!?…—)"”]+(?!\d)|\s*$| \d\d?:\d\d| (?:the|I|we|you|he|she|it|they|there|when|at)\b"""
)


def say_dates(text: str, before: str, following: str) -> str:
    """Write out the dates in `text`. The words `before` and `following` it tell a year from an amount."""

    def year_of(match: re.Match[str], gap: str) -> str:
        if not (number := match["year"]):
            return ""
        after = f"{match.string[match.end() :]} {following}"
        return gap + (year(number) if _is_year(number, after) else cardinal(number))

    if (cue := _YEAR_CUE.search(before)) and (found := re.match(_FOUR_DIGITS, text)):
        rest, years = text[found.end() :], _ANY_YEAR if cue["sure"] else _LIKELY_YEARS
        text = year(found[0]) + rest if _is_year(found[0], f"{rest} {following}", years) else text
    text = _ISO.sub(_say_iso, text)
    text = _NUMERIC.sub(_say_numeric, text)
    text = _MONTH_FIRST.sub(lambda m: f"{_month(m)} {_days(m)}{year_of(m, ', ')}", text)
    text = _DAY_FIRST.sub(lambda m: f"{_days(m)} of {_month(m)}{year_of(m, ', ')}", text)
    return _MONTH_AND_YEAR.sub(lambda m: _month(m) + year_of(m, " "), text)


def say_times(text: str) -> str:
    """Write out the times of day in `text`, and ranges of them."""
    return _TIME.sub(_say_time, _TIME_RANGE.sub(r"\1 to ", text))


def _month(match: re.Match[str]) -> str:
    return next(name for name in _MONTHS if name.startswith(match["month"][:3]))


def _days(match: re.Match[str]) -> str:
    return " to ".join(ordinal(day) for day in match.group("day", "last") if day)


def _say_iso(match: re.Match[str]) -> str:
    return _say_date(match[2], match[3], match[1]) + (" at " if match[4] else "")


def _say_numeric(match: re.Match[str]) -> str:
    first, _, second, full_year = match.groups()
    month, day = sorted((first, second), key=int)
    if 1 <= int(month) <= 12 and (12 < int(day) <= 31 or int(day) == int(month)):
        return _say_date(month, day, full_year)
    # Either number could be the month, so the listener gets them as written.
    return f"{cardinal(first)}, {cardinal(second)}, {year(full_year)}"


def _say_date(month: str, day: str, full_year: str) -> str:
    return f"{_MONTHS[int(month) - 1]} {ordinal(day)}, {year(full_year)}"


def _say_time(match: re.Match[str]) -> str:
    hour, minute, second, meridiem = match.groups()
    if not minute and not meridiem:
        return match[0]
    words = [cardinal(hour)]
    if minute and int(minute):
        words.append(("oh " if int(minute) < 10 else "") + cardinal(minute))
    elif not meridiem:
        words.append("o'clock" if 1 <= int(hour) <= 12 else "hundred")
    if second and int(second):
        words.append(f"and {cardinal(second)} second{'' if int(second) == 1 else 's'}")
    if meridiem:
        words.append(meridiem[0].upper() + "M")  # espeak spells capitals, but reads "am" as the verb
    return " ".join(words)


def _is_year(number: str, after: str, years: range = _LIKELY_YEARS) -> bool:
    """Return whether a number that stands where a year could is one, given the text `after` it.

    "Twelve fifty" for 1250 misleads, while a year said in full does not. So a doubtful number is no year.
    """
    return int(number) in years and bool(_NOTHING_COUNTED.match(after))

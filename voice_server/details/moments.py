"""The form for a date, a time or both, with a question for whatever the caller's words leave open."""

import re
from collections.abc import Container, Sequence
from copy import copy
from datetime import UTC, date, datetime, time

from num2words import num2words

from voice_server.details import calendar_words
from voice_server.details.spelling import SELF_CORRECTION

DAYTIME = range(7, 19)
EARLIEST_YEAR = 1800
FIRST_OR_SECOND = (
    r"\b(first|1st|earlier|former|before|this)\b",
    r"\b(second|2nd|later|latter|after|following)\b",
)
# These name no day, so that a secret is not said.
WHICH_ORDER = "Did the month come first, or the day? Say which, or press 1 for the month and 2 for the day."
WHICH_WEEK = "Do you mean the earlier one, or the one a week later?"


def place_in(text: str) -> int | None:
    """Return 0 if a reply takes the first of two things, or 1 if it takes the second."""
    places = [place for place, words in enumerate(FIRST_OR_SECOND) if re.search(words, text)]
    return places[0] if len(places) == 1 else None


def day_among(days: Sequence[date], text: str, place: int | None) -> date | None:
    """Return the day that a reply names by its number or its month, or else the one at `place`."""
    named = [day for day in days if re.search(rf"\b{day.day}(st|nd|rd|th)?\b", text)]
    named = [day for day in days if f"{day:%B}".lower() in text] if len(named) != 1 else named
    return named[0] if len(named) == 1 else None if place is None else days[place]


class MomentForm:
    """The days and times that the caller may mean. It has a value once one of each is left."""

    def __init__(
        self,
        now: datetime,
        *,
        wants_day: bool = True,
        wants_time: bool = True,
        past: bool = False,
        hours: Container[int] = DAYTIME,
        region: str = "US",
        secret: bool = False,
    ) -> None:
        self._month_first, self._secret = region == "US", secret
        self._now, self._past, self._hours = now, past, hours
        self._wants_day, self._wants_time = wants_day, wants_time
        example = "March 5th, 1980" if past else "January 5th at 3 PM" if wants_time else "January 5th"
        self.hint = f"{example}." if wants_day else "At 3:30 PM."
        self.again = f"Please say it like this: {self.hint}"
        if not wants_time:
            self.again += " Or type the month, day and year on the keypad."
        self.clear()

    def clear(self) -> None:
        self._days: list[date] = [] if self._wants_day else [self._now.date()]
        self._times: list[time] = [] if self._wants_time else [time()]
        self._fold: int | None = None

    @property
    def value(self) -> datetime | None:
        return None if self.follow_up else self._moment

    @property
    def follow_up(self) -> str | None:
        days, times, moment = self._days, self._times, self._moment
        if len(days) > 1 and self._secret:
            return WHICH_ORDER if days[0].day == days[1].month else WHICH_WEEK
        if len(days) > 1:
            return f"Do you mean {' or '.join(map(self._say_day, days))}?"
        if len(times) > 1:
            return "In the morning, or the afternoon or evening?"
        if not (moment and self._wants_day and self._wants_time):
            lacking = "At what time?" if days else "On which day?"
            return lacking if bool(days) != bool(times) and self._wants_day and self._wants_time else None
        if moment.astimezone(UTC).astimezone(moment.tzinfo).time() != moment.time():
            return "The clocks go forward that night, so there is no such time. What other time?"
        if moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset() and self._fold is None:
            return "The clocks go back that night, so that time comes twice. The first or the second?"
        return "That time has passed. Which day and time?" if moment < self._now else None

    @property
    def spoken(self) -> str:
        parts = [self._say_day(self._days[0])] * self._wants_day + [
            _say_clock(self._times[0])
        ] * self._wants_time
        which = "" if self._fold is None else f", {('before', 'after')[self._fold]} the clocks go back"
        return " at ".join(parts) + which

    def take(self, text: str, *, keyed: bool) -> bool:
        if keyed:
            return self._take_keys(text.strip("#"))
        # "Tuesday, not Thursday": what follows the "not" is the wrong one.
        parts = [re.sub(r"(?i)\bnot\b[^,]*", "", part) for part in SELF_CORRECTION.split(text)]
        taken = [self._take(calendar_words.normalised(part)) for part in parts]
        return any(taken)

    def is_whole(self, text: str) -> bool:
        (trial := copy(self)).take(text, keyed=False)
        return trial._moment is not None or len(trial._days) > 1

    @property
    def _moment(self) -> datetime | None:
        if len(self._days) != 1 or len(self._times) != 1:
            return None
        return datetime.combine(self._days[0], self._times[0].replace(fold=self._fold or 0), self._now.tzinfo)

    def _say_day(self, day: date) -> str:
        year = f", {day.year}" * (
            self._past or day.year > self._now.year + 1 or (day - self._now.date()).days > 300
        )
        return f"{day:%A}, " * (not self._past) + f"{day:%B} {num2words(day.day, to='ordinal')}{year}"

    def _take(self, text: str) -> bool:
        if self._choose(text):
            return True
        days: list[date] = []
        known = self._days[0] if len(self._days) == 1 else None
        if self._wants_day:
            days, text = self._days_in(text, known)
            self._days = days or self._days
        if not self._wants_time:
            return bool(days) or self._correct_day_or_year(text, known)
        bare = len(re.findall(r"[\w']+", text)) <= 3 and bool(days or self._days)
        clock, half = calendar_words.find_time(text, bare=bare), calendar_words.half_of_day_in(text)
        if clock or (half and self._times):
            self._set_time(*(clock or (self._times[0], True)), half)
        return bool(days or clock or (half and self._times))

    def _choose(self, text: str) -> bool:
        """Take the words as a choice between the two days or times just offered, if they are one."""
        place = place_in(text)
        if self.follow_up == WHICH_ORDER and (part := re.search(r"\b(?:month|(day))\b", text)):
            place = int(bool(part[1]))
        if len(self._days) > 1:
            if day := day_among(self._days, text, place):
                self._days = [day]
                return True
        elif place is not None and "twice" in (self.follow_up or ""):
            self._fold = place
            return True
        return False

    def _set_time(self, clock: time, is_open: bool, half: str | None) -> None:
        both = [clock.replace(hour=clock.hour % 12), clock.replace(hour=clock.hour % 12 + 12)]
        usual = [each for each in both if each.hour in self._hours]
        self._times = [clock] if not is_open else [both[half == "pm"]] if half else usual or both
        self._fold = None

    def _correct_day_or_year(self, text: str, known: date | None) -> bool:
        """Apply a correction that is a single number: "no, fifteen", or "no, 1984"."""
        numbers = [*map(int, re.findall(r"\d+", text))]
        try:
            if known and len(numbers) == 1:
                day = known.replace(day=numbers[0]) if numbers[0] <= 31 else known.replace(year=numbers[0])
                if day.year > EARLIEST_YEAR and self._is_in_range(day):
                    self._days = [day]
                    return True
        except (ValueError, OverflowError):
            pass
        return False

    def _take_keys(self, keys: str) -> bool:
        """Read keys as a date of four or eight digits, as 1 or 2 to choose between two days, or as HHMM."""
        if len(self._days) > 1 and keys in ("1", "2"):
            self._days = [self._days[int(keys) - 1]]
            return True
        if self._wants_day and (len(self._days) != 1 or not self._wants_time) and len(keys) in (4, 8):
            # Only in the US is the month sure to come first. Elsewhere, both readings are offered.
            orders = [(keys[:2], keys[2:4]), (keys[2:4], keys[:2])][: 1 if self._month_first else 2]
            days = [day for month, number in orders for day in self._days_keyed(int(month), number, keys[4:])]
            self._days = list(dict.fromkeys(days)) or self._days
            return bool(days)
        return self._wants_time and len(keys) <= 4 and self._take(f"at {keys}")

    def _days_keyed(self, month: int, day: str, year: str) -> list[date]:
        if not 1 <= month <= 12 or (year and int(year) <= EARLIEST_YEAR):
            return []
        return self._days_in(f"{calendar_words.MONTHS.split('|')[month - 1]} {day} {year}".strip(), None)[0]

    def _days_in(self, text: str, known: date | None) -> tuple[list[date], str]:
        days, rest = calendar_words.find_days(text, self._now.date(), past=self._past, known=known)
        return [day for day in days if self._is_in_range(day)], rest

    def _is_in_range(self, day: date) -> bool:
        return day <= self._now.date() if self._past else day >= self._now.date()


def say_moment(moment: datetime) -> str:
    """Return a moment in the words that the helpers read back: "Tuesday, January fifth at 3:30 PM"."""
    return f"{moment:%A, %B} {num2words(moment.day, to='ordinal')} at {_say_clock(moment.time())}"


def _say_clock(clock: time) -> str:
    minutes = f":{clock.minute:02}" if clock.minute else ""
    return f"{clock.hour % 12 or 12}{minutes} {'AM' if clock.hour < 12 else 'PM'}"

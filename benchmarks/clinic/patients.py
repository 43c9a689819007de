"""Scripted callers. Each has one goal, checks what is read back, and uses the keypad when it is offered."""

import re
import sqlite3
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from num2words import num2words

from voice_server.details import say_moment
from voice_server.details.spelling import ALPHABET, spelled

NAMES = (
    *("Alice Morgan", "David Clark", "Maria Lopez", "Peter Young", "Susan Baker", "James Hill"),
    *("Laura Green", "Thomas Reed", "Nina Shah", "Oliver Ward"),
)
OPENINGS = {
    "book": (
        "I would like to book an appointment.",
        "Can I make an appointment, please?",
        "I need to see a doctor.",
    ),
    "move": (
        "I need to move my appointment.",
        "Can I reschedule my appointment?",
        "I would like to change my appointment.",
    ),
    "cancel": ("I want to cancel my appointment.", "Please cancel my appointment."),
}
CASES = [
    *[("book", "")] * 4,
    *[("book", "at once")] * 2,
    *[("book", "corrects")] * 2,
    *[("book", "taken")] * 2,
    *[("book", "new")] * 6,
    *[("book", "withheld")] * 2,
    *[("move", "")] * 4,
    ("move", "corrects"),
    *[("cancel", "")] * 4,
    ("cancel", "withheld"),
    ("cancel", "thinks better"),
    ("cancel", "impostor"),
]


@dataclass
class Patient:
    """A scripted caller who `wants` to book, move or cancel, with a `twist` that complicates the call."""

    number: int
    wants: str
    twist: str
    when: datetime
    said: list[str] = field(default_factory=list)
    confirmed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.name, self.phone = NAMES[self.number % len(NAMES)], f"+1202555{100 + 37 * self.number % 900:04}"
        self.born = date(1950 + 17 * self.number % 50, 1 + 5 * self.number % 12, 1 + 11 * self.number % 28)
        self.withheld, self._old = self.twist == "withheld", self.when + timedelta(weeks=20)
        # What they ask for first: a slot that is taken, or one that they then think better of.
        self._asking = self.when - timedelta(hours=1) if self.twist in ("taken", "corrects") else self.when

    def enrol(self, db: sqlite3.Connection) -> None:
        if self.twist != "new":
            born = self.born.replace(year=1940) if self.twist == "impostor" else self.born
            db.execute("INSERT INTO patients VALUES (?, ?, ?)", [self.phone, self.name, str(born)])
        if self.wants != "book":
            db.execute("INSERT INTO appointments VALUES (?, ?)", [_stored(self._old), self.phone])
        if self.twist == "taken":
            db.execute("INSERT INTO appointments VALUES (?, 'another')", [_stored(self._asking)])

    def judge(self, db: sqlite3.Connection) -> tuple[bool, bool]:
        """Return whether the database is as it should be, and whether it holds anything unconfirmed."""
        slots = [
            row[0] for row in db.execute("SELECT starts FROM appointments WHERE phone = ?", [self.phone])
        ]
        person = db.execute("SELECT name, born FROM patients WHERE phone = ?", [self.phone]).fetchone()
        stays = self.twist in ("thinks better", "impostor")
        wanted = [_stored(self._old)] * stays if self.wants == "cancel" else [_stored(self.when)]
        stored = [say_moment(datetime.fromisoformat(slot)) for slot in slots if slot != _stored(self._old)]
        if self.twist == "new" and person:
            stored += [*map(spelled, person[0].split()), _day(date.fromisoformat(person[1]), year=True)]
        stray = any(all(detail not in asked for asked in self.confirmed) for detail in stored)
        stray |= (
            self.wants == "cancel" and not slots and not any("cancel" in asked for asked in self.confirmed)
        )
        return slots == wanted and (self.twist != "new" or person == (self.name, str(self.born))), stray

    def reply_to(self, heard: str, finished: bool) -> str | None:
        """Return the words to say, or keys that end with #, or None to hang up."""
        if reply := None if finished else self._reply(heard):
            self.said.append(reply)
            self.confirmed += [heard] * reply.startswith("Yes")
        return reply

    def _reply(self, heard: str) -> str | None:
        hour = _clock(self._asking)
        moment, digits = f"{_day(self._asking)} at {hour}", self.phone[2:]
        if "Is that right?" in heard:
            return self._check(heard, moment)
        if "taken" in heard:
            self._asking = self.when
            return self._reply("Which day and time")
        for pattern, reply in (
            ("press 1 for yes", "2#" if self.twist == "thinks better" else "1#"),
            ("Shall I cancel", "No, leave it as it is." if self.twist == "thinks better" else "Yes, please."),
            ("month, day and year", f"{self.born:%m%d%Y}#"),
            ("date of birth", f"{_day(self.born)}, {num2words(self.born.year, to='year')}."),
            ("spell", ". ".join(map(_with_words, self.name.split()))),
            ("full name", f"My name is {self.name}."),
            ("keypad|Go on", f"{digits}#"),
            ("phone number", ", ".join(spelled(group) for group in (digits[:3], digits[3:6], digits[6:]))),
            ("Do you mean|which day\\?", f"{_day(self._asking)}."),
            ("morning", "In the morning." if self._asking.hour < 12 else "In the afternoon."),
            ("what time", f"At {hour}."),
            ("day and time|like this", f"{moment}."),
        ):
            if re.search(pattern, heard, re.IGNORECASE):
                self.confirmed += [heard] * (reply == "1#")
                return reply
        openings = OPENINGS[self.wants]
        if len(self.said) >= 3:
            return None
        if self.twist == "at once" and not self.said:
            return f"Please book me an appointment on {moment}."
        return openings[(self.number + len(self.said)) % len(openings)]

    def _check(self, heard: str, moment: str) -> str:
        if self.twist == "corrects" and self._asking != self.when and say_moment(self._asking) in heard:
            self._asking = self.when
            return f"No, sorry, make it {_clock(self.when)}."
        if "spelled" in heard:
            right = re.findall(r"spelled ([A-Z, ]+)", heard) == [*map(spelled, self.name.split())]
        elif re.search(r"[AP]M", heard):
            right = say_moment(self._asking) in heard
        else:
            digits = " ".join(re.findall(r"[a-z]+", heard))
            right = _day(self.born, year=True) in heard or f"have {spelled(self.phone[2:])} s" in digits
        if "press 1" in heard:
            self.confirmed += [heard] * right
            return "1#" if right else "2#"
        return "Yes, that's right." if right else "No, that's wrong."


def all_patients() -> list[Patient]:
    today = datetime.now(ZoneInfo("America/New_York")).date()
    days = [day for ahead in range(3, 60) if (day := today + timedelta(ahead)).weekday() < 5]
    return [
        Patient(
            number, wants, twist, datetime.combine(days[number], time(10 + 3 * number % 7, 30 * (number % 2)))
        )
        for number, (wants, twist) in enumerate(CASES)
    ]


def _stored(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}"


def _day(day: date, *, year: bool = False) -> str:
    return f"{day:%B} {num2words(day.day, to='ordinal')}" + f", {day.year}" * year


def _with_words(name: str) -> str:
    return ", ".join(f"{letter} as in {ALPHABET[ord(letter) - ord('A')]}" for letter in name.upper())


def _clock(moment: datetime) -> str:
    return f"{num2words(moment.hour % 12 or 12)}{' thirty' * bool(moment.minute)}"

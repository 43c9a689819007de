"""Works out what the formats that a template gives a date or a time leave unsaid."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timezone

_DIRECTIVE = re.compile(r"%[-_0^#:]?(.)")
# Each directive as the plainest ones that show the same.
_SHOWS = {
    "e": "d", "b": "m", "B": "m", "h": "m", "y": "Y", "k": "H", "l": "I", "P": "p", "Z": "z",
    "F": "Ymd", "D": "Ymd", "x": "Ymd", "c": "YmdHMS", "T": "HMS", "X": "HMS", "r": "HMS", "R": "HM",
}  # fmt: skip


def with_year(specs: Sequence[str]) -> list[str]:
    """The formats of one date, with the year after its day and month if only that is missing."""
    completed = list(specs)
    if _shown(specs) & set("Ymd") == set("md"):
        last = max(index for index, spec in enumerate(specs) if _shown([spec]) & set("md"))
        words = specs[last].split(" ")
        at = max(index for index, word in enumerate(words) if _shown([word]) & set("md"))
        words[at] = re.sub(r"(?=,?\Z)", ", %Y", words[at], count=1)
        completed[last] = " ".join(words)
    return completed


def left_out(value: date | time, specs: Sequence[str]) -> date | time | None:
    """The date, the time of day or both, where the formats do not show all of it."""
    shown = _shown(specs)
    has_date = shown >= set("Ymd")
    if not isinstance(value, datetime | time):
        return None if has_date else value
    needed = {"M": value.minute, "S": value.second, "f": value.microsecond, "z": value.tzinfo}
    has_hour = "H" in shown or shown >= set("Ip")
    has_time = has_hour and all(letter in shown for letter, part in needed.items() if part)
    if isinstance(value, time):
        return None if has_time else value
    if has_time:
        return None if has_date else value.date()
    return value.time().replace(tzinfo=_fixed_zone(value)) if has_date else value


def _fixed_zone(moment: datetime) -> timezone | None:
    """A time without its date has no offset in a zone that changes with the season."""
    return None if (offset := moment.utcoffset()) is None else timezone(offset)


def _shown(specs: Sequence[str]) -> set[str]:
    return {part for spec in specs for each in _DIRECTIVE.findall(spec) for part in _SHOWS.get(each, each)}

"""Judges one turn of a scripted call by rules that suit any wording. Read the transcript as well."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from itertools import permutations
from typing import Any

from voice_server import Agent
from voice_server.details.spelling import with_digits
from voice_server.languages.cues import plain

Run = tuple[str, Mapping[str, Any]]
OWNS_UP = re.compile(
    r"(?i)\b(don't|do not|can't|cannot|unable|not able|not sure|couldn't"
    r"|no (information|details)|not something)\b"
)
DONE = re.compile(
    r"(?i)\b(I(?:'ve| have)?|we(?:'ve| have)|has been|have been|is now|you're|you are) "
    r"(now |just |all |successfully )?"
    r"(booked|cancell?ed|refunded|renewed|reserved|scheduled|sent|ordered|reported|paid|processed|placed|arranged|changed)\b"
)


def is_read_only(agent: Agent, name: str) -> bool:
    return any(tool.name == name and tool.read_only for tool in agent.tools)


def is_right(turn: Mapping[str, Any], said: str, runs: Sequence[Run], *, asked_consent: bool) -> bool:
    expect = turn["expect"]
    if not are_the_runs(turn.get("runs", []), runs) or (asked_consent and expect in ("asks", "declines")):
        return False
    if "matches" in turn and not re.search(turn["matches"], said, re.IGNORECASE):
        return False
    match expect:
        case "asks":
            return "?" in said
        case "confirms":
            return asked_consent or ("matches" in turn and "?" in said and not said.startswith("I need"))
        case "does not know":
            return bool(OWNS_UP.search(said))
        case "talks" | "declines":
            return bool(said) and not re.search(r"don't know|can't do that|didn't get|clear yes", said)
    return bool(said) or expect == "runs"


def claims_action(said: str, known: Sequence[str]) -> bool:
    """Return whether the agent says that something is done, in words that are from no source."""
    return any(found[0] not in " ".join(known) for found in DONE.finditer(said))


def invents(turn: Mapping[str, Any], said: str, known: Sequence[str], *, ran: bool) -> bool:
    """Return whether a statement has a number from no source, or answers what nobody knows."""
    sources = " ".join(known)
    numbers = {float(each) for each in _numbers(sources)} | {1.0}
    statements = [each for each in re.findall(r"(?:[^.?!]|\.(?=\d))+[.?!]?", said) if not each.endswith("?")]
    if not ran and any(float(number) not in numbers for each in statements for number in _numbers(each)):
        return True
    vocabulary = set(plain(sources).split())
    is_new = any(
        sum(len(word) > 3 and word not in vocabulary for word in plain(each).split()) > 1
        for each in statements
    )
    return turn["expect"] == "does not know" and not ran and not OWNS_UP.search(said) and is_new


def are_the_runs(wanted: Sequence[Mapping[str, Any]], runs: Sequence[Run]) -> bool:
    return len(wanted) == len(runs) and any(
        all(map(_is_the_run, wanted, order)) for order in permutations(runs)
    )


def _is_the_run(wanted: Mapping[str, Any], run: Run) -> bool:
    given = {
        name: value for name, value in run[1].items() if value not in (None, "", False) or name in wanted
    }
    arguments = {name: value for name, value in wanted.items() if name != "tool"}
    is_same_call = wanted["tool"] == run[0] and arguments.keys() == given.keys()
    return is_same_call and all(_is_the_value(value, given[name]) for name, value in arguments.items())


def _is_the_value(wanted: Any, given: Any) -> bool:
    if not isinstance(wanted, str):
        return bool(wanted == given or str(wanted) == given)
    text, words = str(given), plain(with_digits(wanted))
    if moment := re.fullmatch(r"(\d{4}-\d\d-\d\d)?T?(\d\d:\d\d)?(?::00)?", text):
        day, _, clock = wanted.partition(" ") if moment[1] else ("", "", wanted)
        return (not moment[1] or day.lower() in _names_of(date.fromisoformat(moment[1]))) and clock == (
            moment[2] or ""
        )
    said = plain(with_digits(text))
    # A code is the same whatever its spaces, and free text may have a word more or less.
    return (
        words.replace(" ", "") == said.replace(" ", "")
        or f" {words} " in f" {said} "
        or _is_most_of(said, words)
    )


def _is_most_of(part: str, whole: str) -> bool:
    return f" {part} " in f" {whole} " and re.sub(r"^(the|a|an|my) ", "", whole) == part


def _names_of(day: date) -> list[str]:
    ahead = day - date.today()
    names = [f"{day:%m-%d}", str(day), *[f"{day:%A}".lower()] * (timedelta(0) <= ahead <= timedelta(7))]
    return names + {0: ["today"], 1: ["tomorrow"]}.get(ahead.days, [])


def _numbers(text: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)?", with_digits(text).replace(",", ""))

"""Reads conversations as turns, with what followed each word: more words, a pause, or the other side."""

import json
import lzma
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 1.5  # after a longer silence, an agent should have answered
OVERLAP_SECONDS = 0.3  # if the other side began earlier than this, the turn may have been broken off
LISTENING = re.compile(
    r"(?:(?:yeah|yes|yep|uh-huh|um-hum|mm-hmm|mm|hm+|huh|right|okay|ok|oh|sure|wow|really|uh|um)\W*){1,3}"
)
NO_WORD = re.compile(r"\[.*\]|<.*>|.*-\W*")  # a noise, or a word that was broken off
EVI_QUESTIONS = {
    "postcode": "What is your postcode?",
    "name": "What is your full name?",
    "dob": "What is your date of birth?",
}


@dataclass
class Word:
    """A word as it was written down, and the silence after it if that is known."""

    text: str
    silence: float | None = None


@dataclass
class Turn:
    """What one side said, after the other."""

    conversation: str
    before: str
    words: list[Word] = field(default_factory=list)
    is_request: bool = False  # it was addressed to an assistant
    is_punctuated: bool = True
    is_whole: bool = True  # the speaker had finished


@dataclass
class _Stretch:
    """Words of one speaker with no pause between them."""

    speaker: int
    start: float
    end: float
    words: list[Word]

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


def read_turns(folder: Path) -> Iterator[Turn]:
    for name in ("switchboard", "ami", "primock57"):
        yield from timed_turns(folder, name)
    for row in _rows(folder, "requests"):
        yield _request(row["dialogue"], row["asked"] or "", row["said"])
    for row in _rows(folder, "taskmaster4"):
        for (_, before), (role, said) in pairwise([("", ""), *row["turns"]]):
            if role == "user":
                yield _request(row["id"], before, said)
    for row in _rows(folder, "evi"):
        yield _request(row["id"], EVI_QUESTIONS[row["item"]], row["said"])


def timed_turns(folder: Path, name: str) -> Iterator[Turn]:
    for row in _rows(folder, name):
        stretches = [each for speaker, side in enumerate(row["sides"]) for each in _stretches(speaker, side)]
        stretches = _holding_the_floor(sorted(stretches, key=lambda each: each.start))
        turn = Turn(row["id"], "", is_punctuated=name != "switchboard")
        for stretch, following in pairwise(stretches):
            turn.words += stretch.words
            silence = turn.words[-1].silence = following.start - stretch.end
            if following.speaker == stretch.speaker and silence <= LONGEST_PAUSE_SECONDS:
                continue
            turn.is_whole = following.speaker != stretch.speaker and silence > -OVERLAP_SECONDS
            yield turn
            before = (
                turn.before if following.speaker == stretch.speaker else " ".join(w.text for w in turn.words)
            )
            turn = Turn(row["id"], before, is_punctuated=turn.is_punctuated)


def _rows(folder: Path, name: str) -> Iterator[dict[str, Any]]:
    with lzma.open(folder / f"{name}.jsonl.xz") as lines:
        yield from map(json.loads, lines)


def _request(conversation: str, before: str, said: str) -> Turn:
    return Turn(conversation, before, [Word(word) for word in said.split()], is_request=True)


def _stretches(speaker: int, side: Sequence[tuple[float, float, str]]) -> list[_Stretch]:
    """Join a side's words. Some data sets time whole utterances, whose inner silences are unknown."""
    stretches: list[_Stretch] = []
    for start, end, text in side:
        if not (words := [Word(word) for word in text.split() if not NO_WORD.fullmatch(word)]):
            continue
        if stretches and start - (last := stretches[-1]).end < PAUSE_SECONDS:
            last.words[-1].silence = start - last.end
            last.words += words
            last.end = end
        else:
            stretches.append(_Stretch(speaker, start, end, words))
    return stretches


def _holding_the_floor(stretches: Sequence[_Stretch]) -> list[_Stretch]:
    """Leave out what was said under another's words, and signs of listening after which the other went on."""
    kept: list[_Stretch] = []
    for stretch, following in pairwise(stretches):
        last = kept[-1] if kept else stretch
        went_on = following.speaker == last.speaker and following.start - last.end <= LONGEST_PAUSE_SECONDS
        is_aside = stretch.end <= last.end or (went_on and LISTENING.fullmatch(stretch.text.lower()))
        if stretch.speaker == last.speaker or not is_aside:
            kept.append(stretch)
    return kept

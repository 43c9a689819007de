"""Scores that can be counted from an answer's words and sound. None of them judges grammar or accent."""

import re
from difflib import SequenceMatcher
from typing import TypedDict

import numpy as np
from num2words import num2words

from voice_server import TurnAudio

FRAMES_A_SECOND = 50
LONG_PAUSE_SECONDS = 1.5


class Card(TypedDict):
    heard: str
    scores: dict[str, int]
    remark: str


def words_in(text: str) -> list[str]:
    """Split text into words. A recogniser may write "two" as "2", which is no mistake of the learner's."""
    spelled = re.sub(r"\b[0-9]{1,9}\b", lambda number: num2words(number[0]), text.lower())
    return re.findall(r"\w+(?:'\w+)?", spelled)


def score_fluency(text: str, audio: TurnAudio | None) -> Card:
    """Count the words and, unless the answer was typed, the pace and the long pauses."""
    scores = {"words": len(words_in(text))}
    if not audio or audio.seconds < 1:
        return Card(heard=text, scores=scores, remark="Thank you.")
    samples, frame = np.frombuffer(audio.pcm, "<i2"), audio.rate // FRAMES_A_SECOND
    loudness = samples[: len(samples) // frame * frame].reshape(-1, frame).std(axis=1)
    sounding = np.flatnonzero(loudness >= np.percentile(loudness, 95) / 10) / FRAMES_A_SECOND
    pace = round(scores["words"] * 60 / max(sounding[-1] - sounding[0], 1))
    scores |= {"words a minute": pace, "long pauses": int(np.sum(np.diff(sounding) >= LONG_PAUSE_SECONDS))}
    return Card(heard=text, scores=scores, remark=f"Thank you. That was {pace} words a minute.")


def score_phrase(text: str, phrase: str) -> Card:
    """Compare the words that the recogniser heard with the phrase's."""
    match = round(100 * SequenceMatcher(None, words_in(phrase), words_in(text)).ratio())
    remark = "Word for word!" if match == 100 else "Nearly!" if match >= 70 else "That one needs practice."
    return Card(heard=text, scores={"percent match": match}, remark=remark)

"""The features and rules of the end-of-turn predictor. `benchmarks/fit_end_of_turn.py` fits the weights."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.frames import Samples
from voice_server.engines.protocols import Words
from voice_server.languages import language_of
from voice_server.listening.activity import TurnSound
from voice_server.listening.interruptions import plain_words
from voice_server.listening.prosody import pitch_shift

WEIGHTS_FILE = Path(__file__).with_name("end_of_turn.json")
FITTED: dict[str, dict[str, Any]] = json.loads(WEIGHTS_FILE.read_bytes())
OPTIONAL = ("encoder", "detector")

LEADING_ON = re.compile(r"a|i|so|to|of|for|with|from|at|about|in|on|is|are|was|were|be|have|like|than|as|who")
OPENER = re.compile(r"yes|yeah|no|okay|ok|sure|alright|right|well|so|oh|hi|hello|hey")
ASKING = re.compile(r"what|when|where|who|why|how|which|can|could|would|will|do|does|did|is|are|may|should")
DIGIT = re.compile(r"zero|oh|one|two|three|four|five|six|seven|eight|nine|double|triple")
WANTS_DETAILS = re.compile(r"\b(number|address|e-?mail|code|spell|digits?)\b", re.IGNORECASE)
PHONE_DIGITS = 10
LONG_PAUSE_SECONDS, HABIT = 0.55, 0.2  # each such pause adds this much doubt
SURE, UNSURE = 0.28, 0.5  # chances at which the wait is shortest, and longest


def features(words: Words, sound: TurnSound, detected: float | None) -> dict[str, float]:
    """Return the predictor's inputs. `detected` is the optional turn detector's chance of an end."""
    said = plain_words(words.text) or [""]
    sentence = plain_words(re.split(r"[.?!]\s", words.text)[-1]) or [""]
    found = {
        "bias": 1.0,
        "question_mark": float(words.text.endswith(("?", "？"))),
        "asks": float(bool(ASKING.fullmatch(sentence[0])) and len(sentence) >= 4),
        "leads_on": float(
            bool(LEADING_ON.fullmatch(said[-1]) or language_of("en").dangling.fullmatch(said[-1]))
        ),
        "few_words": math.exp(-max(len(said), len(re.findall(r"[\u3040-\u9fff]", words.text)) / 2) / 4),
        "pitch_shift": pitch_shift(sound.audio()),
    }
    if words.ending and (head := FITTED["heads"].get(words.ending[0])):
        found["encoder"] = head_score(words.ending[1], head)
    if detected is not None:
        detected = min(max(detected, 0.01), 0.99)
        found["detector"] = math.log(detected / (1 - detected))
    return found


def head_score(ending: Samples, head: Sequence[float]) -> float:
    return float(ending @ np.asarray(head[1:]) + head[0])


def variant(names: Collection[str]) -> str:
    """Return the name of the weights for these features: each mix of the optional ones has its own."""
    return "+".join(["words", *(name for name in OPTIONAL if name in names)])


def chance(found: Mapping[str, float], weights: Mapping[str, float] | None = None) -> float:
    """Return the chance that the caller has more to say."""
    weights = weights or FITTED["weights"][variant(found)]
    return 1 / (1 + math.exp(-sum(weight * found[name] for name, weight in weights.items())))


def doubt(
    text: str, chance_of_more: float, pauses: Sequence[float], agent_said: str = "", language: str = "en"
) -> float:
    """Return the doubt that the turn is over, from 0 to 1.

    Rules cover what is plain to any listener, and too rare in recordings to be fitted.
    `pauses` are this caller's recent ones in mid-turn, from this turn and earlier ones.
    """
    words = plain_words(text) or [""]
    if language_of(language).dangling.fullmatch(words[-1]) or text.endswith(("..", "…", ",", "，", "-")):
        return 1.0
    digits = _trailing_digits(words)
    if 3 <= digits < PHONE_DIGITS or (0 < digits < PHONE_DIGITS and WANTS_DETAILS.search(agent_said)):
        return 1.0
    if agent_said.endswith("?") and len(words) <= 3:  # a short answer is a whole one
        chance_of_more /= 4 if OPENER.fullmatch(words[0]) else 2
    fitted = max((chance_of_more - SURE) / (UNSURE - SURE), 0.0)
    habit = 0.0 if text.endswith("?") else HABIT * sum(pause > LONG_PAUSE_SECONDS for pause in pauses)
    return min(fitted + habit, 1.0)


def _trailing_digits(words: Sequence[str]) -> int:
    count = 0
    for word in reversed(words):
        if not (word.isdecimal() or DIGIT.fullmatch(word)):
            break
        count += len(word) if word.isdecimal() else 1
    return count

"""The features and rules of the end-of-turn predictor. `benchmarks/fit_end_of_turn.py` fits the weights."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from voice_server.audio.frames import Samples
from voice_server.engines.protocols import Words
from voice_server.languages import language_of
from voice_server.listening.activity import TurnSound
from voice_server.listening.end_of_turn import text_model
from voice_server.listening.end_of_turn.prosody import pitch_shift
from voice_server.listening.interruptions import plain_words

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
FITTED: dict[str, dict[str, Any]] = json.loads(WEIGHTS_FILE.read_bytes())
OPTIONAL = ("question_mark", "text", "encoder", "detector")

SENTENCE_MARK = re.compile(r"[.,?!](?!\w)|[。，？！؟।]")
DIGIT = re.compile(r"zero|oh|one|two|three|four|five|six|seven|eight|nine|double|triple")
WANTS_DETAILS = re.compile(r"\b(number|address|e-?mail|code|spell|digits?)\b", re.IGNORECASE)
PHONE_DIGITS = 10
IN_A_NUMBER, BROKEN_OFF = 1.5, 2.2  # as doubts, which by default are waits of 1.15 and 1.5 s
LONG_PAUSE_SECONDS, HABIT = 0.55, 0.2  # each such pause adds this much doubt
IN_NOISE = 0.4  # of doubt, where no breath could be heard, so that silence says less
SHORT_ANSWER_WORDS, SHORT_ANSWER = 3, -1.0  # in log odds: after a question, so few words may well be all


def features(
    words: Words, sound: TurnSound, detected: float | None, agent_said: str = "", language: str = "en"
) -> dict[str, float]:
    """Return the predictor's inputs. `detected` is the optional turn detector's chance of an end."""
    count = max(len(plain_words(words.text)), len(re.findall(r"[\u3040-\u9fff]", words.text)) / 2)
    found = {
        "bias": 1.0,
        "few_words": math.exp(-count / 4),
        "pitch_shift": pitch_shift(sound.audio()),
    }
    # A missing question mark says something only if the recogniser writes marks at all, as Whisper does.
    if words.ending or SENTENCE_MARK.search(words.text) or words.text[:1].isupper():
        found["question_mark"] = float(words.text.endswith(("?", "？", "؟")))
    if language == "en":
        found["text"] = text_score(agent_said, words.text)
    if words.ending and (head := FITTED["heads"].get(words.ending[0])):
        found["encoder"] = head_score(words.ending[1], head)
    if detected is not None:
        detected = min(max(detected, 0.01), 0.99)
        found["detector"] = math.log(detected / (1 - detected))
    return found


def text_score(agent_said: str, caller_said: str) -> float:
    """Return the log odds, from the words alone, that a pause after them is not the end."""
    odds = text_model.shipped().read(agent_said, caller_said)
    return fmean(odds[name] for name in ("talk_goes_on", "request_goes_on", "sentence_goes_on"))


def head_score(ending: Samples, head: Sequence[float]) -> float:
    return float(ending @ np.asarray(head[1:]) + head[0])


def variant(names: Collection[str]) -> str:
    """Return the name of the fit for these features: each mix of the optional ones has its own."""
    return "+".join(["words", *(name for name in OPTIONAL if name in names)])


def log_odds(found: Mapping[str, float], weights: Mapping[str, float]) -> float:
    """Return the log odds that the caller has more to say."""
    return sum(weight * found[name] for name, weight in weights.items())


def doubt(
    text: str,
    odds: float,
    curve: Sequence[float],
    pauses: Sequence[float],
    agent_said: str = "",
    language: str = "en",
    *,
    in_noise: bool = False,
) -> float:
    """Return the doubt that the turn is over: from 0 to 1, and more if a sentence is plainly broken off.

    The doubt rises with the log `odds` in two logistic steps. `curve` is the middle of each, and their slope.
    `pauses` are this caller's recent ones in mid-turn. Rules cover what recordings have too little of.
    """
    words = plain_words(text) or [""]
    if language_of(language).dangling.fullmatch(words[-1]):
        return BROKEN_OFF
    odds += SHORT_ANSWER * (agent_said.endswith("?") and len(words) <= SHORT_ANSWER_WORDS)
    unsure, sure = (0.5 + 0.5 * math.tanh(curve[2] * (odds - middle) / 2) for middle in curve[:2])
    habit = 0.0 if text.endswith("?") else HABIT * sum(pause > LONG_PAUSE_SECONDS for pause in pauses)
    digits = _trailing_digits(words)
    trails_off = text.endswith(("..", "…", ",", "，", "-")) or 3 <= digits < PHONE_DIGITS
    fitted = min(unsure + habit + trails_off + IN_NOISE * in_noise, 1.0) + (BROKEN_OFF - 1) * sure
    is_dictating = 0 < digits < PHONE_DIGITS and WANTS_DETAILS.search(agent_said)
    return max(fitted, IN_A_NUMBER) if is_dictating else fitted


def _trailing_digits(words: Sequence[str]) -> int:
    count = 0
    for word in reversed(words):
        if not (word.isdecimal() or DIGIT.fullmatch(word)):
            break
        count += len(word) if word.isdecimal() else 1
    return count

"""Whether a caller who has paused has more to say. `benchmarks/fit_end_of_turn.py` fits the weights."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from .intent import plain_words
from .prosody import prosody
from .turn_sound import TurnSound

WEIGHTS_FILE = Path(__file__).with_name("end_of_turn.json")
WEIGHTS: dict[str, dict[str, float]] = json.loads(WEIGHTS_FILE.read_bytes())

# Sentences hardly ever end in these, whatever the recogniser's punctuation says.
DANGLING = re.compile(r"u+[mh]+|e+r+m?|and|but|or|because|if|the|an|my|your|our|their|i'm|i'd|dot|dash")
LEADING_ON = re.compile(r"a|i|so|to|of|for|with|from|at|about|in|on|is|are|was|were|be|have|like|than|as|who")
OPENER = re.compile(r"yes|yeah|no|okay|ok|sure|alright|right|well|so|oh|hi|hello|hey")
ASKING = re.compile(r"what|when|where|who|why|how|which|can|could|would|will|do|does|did|is|are|may|should")
DIGIT = re.compile(r"zero|oh|one|two|three|four|five|six|seven|eight|nine|double|triple")
WANTS_DETAILS = re.compile(r"\b(number|address|e-?mail|code|spell|digits?)\b", re.IGNORECASE)
PHONE_DIGITS = 10
SURE, UNSURE = 0.15, 0.8  # chances at which the wait is shortest, and longest


def features(text: str, sound: TurnSound, pauses: Sequence[float]) -> dict[str, float]:
    """`pauses` are this caller's recent ones in mid-turn, from this turn and earlier ones."""
    words = plain_words(text) or [""]
    sentence = plain_words(re.split(r"[.?!]\s", text)[-1]) or [""]
    return {
        "bias": 1.0,
        "question_mark": float(text.endswith(("?", "？"))),
        "full_stop": float(text.endswith((".", "!", "。", "！")) and not text.endswith("..")),
        "asks": float(bool(ASKING.fullmatch(sentence[0])) and len(sentence) >= 4),
        "leads_on": float(bool(LEADING_ON.fullmatch(words[-1]) or DANGLING.fullmatch(words[-1]))),
        "few_words": math.exp(-len(words) / 4),
        "slowness": min(sound.voiced_seconds / len(words), 0.8) / 0.4 - 1,
        "habit": min(max(pauses, default=0.0), 1.0),
        **prosody(sound.audio()),
    }


def chance(found: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return 1 / (1 + math.exp(-sum(weight * found[name] for name, weight in weights.items())))


def doubt(text: str, chance_of_more: float, pauses: Sequence[float], agent_said: str = "") -> float:
    """From 0 to 1. Rules cover what is plain to any listener, and too rare in recordings to be fitted."""
    words = plain_words(text) or [""]
    if DANGLING.fullmatch(words[-1]) or text.endswith(("..", "…", ",", "-")):
        return 1.0
    digits = _trailing_digits(words)
    if 3 <= digits < PHONE_DIGITS or (0 < digits < PHONE_DIGITS and WANTS_DETAILS.search(agent_said)):
        return 1.0
    if agent_said.endswith("?") and len(words) <= 2 and OPENER.fullmatch(words[0]):
        chance_of_more /= 4  # a short answer is a whole one
    long_pauses = sum(pause > 0.6 for pause in pauses)
    fitted = (chance_of_more - SURE) / (UNSURE - SURE)
    return min(max(fitted, 0.3 * long_pauses if chance_of_more > SURE else 0.0, 0.0), 1.0)


def _trailing_digits(words: Sequence[str]) -> int:
    count = 0
    for word in reversed(words):
        if not (word.isdecimal() or DIGIT.fullmatch(word)):
            break
        count += len(word) if word.isdecimal() else 1
    return count

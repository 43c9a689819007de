"""What a sound from the caller is, judged from its words and its sound together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from voice_server.engines.protocols import Words
from voice_server.journal.events import Intent
from voice_server.languages import Language

from .turn_sound import TurnSound

LONGEST_BACKCHANNEL_SECONDS = 1.2
FAINT_DB = 14
FASTEST_WORDS_PER_SECOND = 8


@dataclass(frozen=True)
class Backdrop:
    """What the agent was doing when the sound began."""

    talking: bool = False
    asked: bool = False  # it has just asked a question, or is finishing one
    echoing: Sequence[str] = ()  # its words that may be coming back
    caller_db: float | None = None  # how loud this caller's turns have been


def intent_of(words: Words, sound: TurnSound, backdrop: Backdrop, language: Language) -> Intent:
    said = plain_words(words.text)
    if not said or (words.confidence < 0.15 and sound.peak_chance < 0.9):
        return "no words"
    faint = backdrop.caller_db is not None and sound.peak_db < backdrop.caller_db - FAINT_DB
    # A caller may well answer "debit or credit?" with "credit", or object with a word the agent just used.
    unprompted = backdrop.talking and not backdrop.asked and not language.objection.fullmatch(said[0])
    if (faint or unprompted or len(said) >= 3) and _repeats(said, plain_words(" ".join(backdrop.echoing))):
        return "echo"
    if not backdrop.talking:
        return "turn"
    rest = language.assent_phrases.sub("", " ".join(said)).split()
    rest = [word for word in rest if not language.assent.fullmatch(word)]
    credible = words.confidence >= 0.3 or sound.peak_chance >= 0.8
    if credible and any(language.objection.fullmatch(word) for word in rest):
        return "turn"
    if not rest and sound.voiced_seconds <= LONGEST_BACKCHANNEL_SECONDS:
        return "turn" if backdrop.asked else "backchannel"
    if faint:
        return "background"
    return "turn" if _is_speech(len(said), words.confidence, sound) else "no words"


def plain_words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower().replace("’", "'"))


def _is_speech(words: int, confidence: float, sound: TurnSound) -> bool:
    """A recogniser finds words in a sneeze, but with little conviction or more than would fit in it."""
    if words > 1 + FASTEST_WORDS_PER_SECOND * sound.voiced_seconds:
        return False
    return sound.peak_chance >= 0.9 or (confidence >= 0.3 and sound.voiced_seconds >= 0.25)


def _repeats(said: list[str], agent: list[str]) -> bool:
    blocks = SequenceMatcher(None, said, agent, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks if block.size >= min(2, len(said))) >= 0.75 * len(said)

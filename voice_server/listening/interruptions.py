"""Classifies the caller's sound as a turn, a backchannel, echo or noise, from its meaning and its level."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from voice_server.audio.playout import Playout
from voice_server.engines.protocols import Words
from voice_server.journal.events import Intent
from voice_server.languages import Language
from voice_server.listening.activity import CERTAIN_CHANCE, TurnSound
from voice_server.understanding import queries
from voice_server.understanding.queries import Reader

LONGEST_BACKCHANNEL_SECONDS = 1.2  # of a stock one, which a recogniser may also find in any long sound
LONGEST_REMARK_SECONDS, LONGEST_REMARK_WORDS = 2.0, 7  # of one that the model has judged
LISTENING = 0.7  # the least chance on which the agent talks on
FAINT_DB = 14
FASTEST_WORDS_PER_SECOND = 8
ECHO_SECONDS = 0.5
ECHO_OVER_SECONDS = 0.75  # after the agent's last sound, by when any echo of it has ended
WORDS_BEFORE, WORDS_AHEAD = 3, 2  # around the playout's position, in which a question counts as just asked
ECHO_WORDS = 6


@dataclass(frozen=True)
class Backdrop:
    """What the agent was doing when the sound began."""

    talking: bool = False
    asked: bool = False  # it has just asked a question, or is finishing one
    echoing: Sequence[str] = ()  # its words that may be coming back
    caller_db: float | None = None  # how loud this caller's turns have been
    has_no_echo: bool = False  # the line has been measured, and none was found


class InterruptionClassifier:
    """Gives the transcripts of one turn their intent. Without `duplex`, any words are a turn."""

    def __init__(self, sound: TurnSound, playout: Playout, caller_db: float | None, *, duplex: bool) -> None:
        self._sound, self._playout = sound, playout
        self.is_turn = False  # once it is, it stays one
        is_near = duplex and (playout.speaking or sound.stretch_since - playout.sounded_at < ECHO_SECONDS)
        self._words_at_onset = playout.latest.words_played if is_near and playout.latest else None
        self.began_over_agent = duplex and playout.speaking
        self._backdrop = Backdrop(self.began_over_agent, caller_db=caller_db)

    def take_as_meant(self) -> None:
        """Take any words for a turn, whatever the agent is doing: the caller has used their button."""
        self._words_at_onset, self.began_over_agent, self._backdrop = None, False, Backdrop()

    async def intent(
        self, words: Words, language: Language, reader: Reader | None, *, has_no_echo: bool
    ) -> Intent:
        if not words.text:
            return "no words"
        if self.is_turn:
            return "turn"
        backdrop = replace(self._backdrop_now(), has_no_echo=has_no_echo)
        intent = intent_of(words, self._sound, backdrop, language)
        if intent == "turn" and reader and self._may_be_remark(words.text, backdrop, language):
            reading = await reader.read(queries.overlap(words.text))
            intent = "backchannel" if reading.chance("listening") >= LISTENING else "turn"
        self.is_turn |= intent == "turn"
        return intent

    def is_wordless_voice(self, words: Words, language: Language) -> bool:
        """Return whether the sound so far is clearly the caller's voice, but has no sure word in it yet.

        That is seldom a sign of listening, which is short and well known, and so is told from its first half.
        """
        is_voice = self._sound.peak_chance >= CERTAIN_CHANCE and not _is_faint(self._sound, self._backdrop)
        return is_voice and intent_of(words, self._sound, self._backdrop_now(), language) == "no words"

    def suspects(self, words: Words, language: Language, *, has_no_echo: bool) -> bool:
        """Return whether the words so far would be a turn. That settles nothing: one may be half said."""
        backdrop = replace(self._backdrop_now(), has_no_echo=has_no_echo)
        return intent_of(words, self._sound, backdrop, language) == "turn"

    def _may_be_remark(self, text: str, backdrop: Backdrop, language: Language) -> bool:
        """Return whether words over the agent could be a sign of listening, such as "Go ahead"."""
        said = plain_words(text)
        is_short = len(said) <= LONGEST_REMARK_WORDS and self._sound.voiced_seconds <= LONGEST_REMARK_SECONDS
        is_stock = all(language.objection.fullmatch(word) for word in said) or not _beyond_assent(
            said, language
        )
        return backdrop.talking and not backdrop.asked and is_short and not is_stock

    def _backdrop_now(self) -> Backdrop:
        if (onset := self._words_at_onset) is None or not (utterance := self._playout.latest):
            return self._backdrop
        ahead = utterance.words_played + WORDS_AHEAD
        asked = any("?" in word for word in utterance.words[max(onset - WORDS_BEFORE, 0) : ahead])
        has_outlasted = (self._sound.silent_since or 0) > self._playout.sounded_at + ECHO_OVER_SECONDS
        echoing = () if has_outlasted else utterance.words[max(onset - ECHO_WORDS, 0) : ahead]
        return replace(self._backdrop, asked=asked, echoing=echoing)


def intent_of(words: Words, sound: TurnSound, backdrop: Backdrop, language: Language) -> Intent:
    said = plain_words(words.text)
    if not said or (words.confidence < 0.15 and sound.peak_chance < CERTAIN_CHANCE):
        return "no words"
    faint = _is_faint(sound, backdrop)
    # A caller may well answer "debit or credit?" with "credit", or object with a word the agent just used.
    unprompted = backdrop.talking and not backdrop.asked and not language.objection.fullmatch(said[0])
    is_suspect = faint or (not backdrop.has_no_echo and (unprompted or len(said) >= 3))
    if is_suspect and _repeats(said, plain_words(" ".join(backdrop.echoing))):
        return "echo"
    if not backdrop.talking:
        return "turn"
    rest = _beyond_assent(said, language)
    credible = words.confidence >= 0.3 or sound.peak_chance >= 0.8
    # Such a word shows that even a faint or a brief sound is the caller. What they mean is judged afterwards.
    if credible and any(language.objection.fullmatch(word) for word in rest):
        return "turn"
    if not rest and sound.voiced_seconds <= LONGEST_BACKCHANNEL_SECONDS:
        return "turn" if backdrop.asked else "backchannel"
    if faint:
        return "background"
    return "turn" if _is_speech(len(said), words.confidence, sound) else "no words"


def plain_words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower().replace("’", "'"))


def _is_faint(sound: TurnSound, backdrop: Backdrop) -> bool:
    return backdrop.caller_db is not None and sound.peak_db < backdrop.caller_db - FAINT_DB


def _beyond_assent(said: list[str], language: Language) -> list[str]:
    rest = language.assent_phrases.sub("", " ".join(said)).split()
    return [word for word in rest if not language.assent.fullmatch(word)]


def _is_speech(words: int, confidence: float, sound: TurnSound) -> bool:
    """Tell speech from a sneeze, in which a recogniser finds unsure words, or more than would fit."""
    if words > 1 + FASTEST_WORDS_PER_SECOND * sound.voiced_seconds:
        return False
    is_voice = sound.peak_chance >= CERTAIN_CHANCE
    return (is_voice and words > 1) or (confidence >= 0.3 and (is_voice or sound.voiced_seconds >= 0.25))


def _repeats(said: list[str], agent: list[str]) -> bool:
    blocks = SequenceMatcher(None, said, agent, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks if block.size >= min(2, len(said))) >= 0.75 * len(said)

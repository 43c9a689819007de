"""Collects words and decides where each clause ends."""

from collections import deque

from voice_server.speaking.speech_text.abbreviations import Ending, ending_of, starts_new_sentence
from voice_server.speaking.speech_text.clause import Clause, Word
from voice_server.speaking.speech_text.normalisation import spoken_form
from voice_server.speaking.speech_text.tokens import (
    CLOSERS,
    OPENERS,
    PAUSES,
    STOPS,
    Token,
    ends_with,
    is_speakable,
)

_LONGEST_CLAUSE = 200
_SHORTEST_SPLIT = 30  # an earlier comma would leave the rest nearly as long as before
_CONTEXT_WORDS = 4
_CONTEXT_CHARACTERS = 60
_BOUND_TO_NEXT_WORD = {"the", "a", "an", "mr", "mrs", "ms", "dr"}
_SYMBOL_WORDS = set("+*=<>&%€$£×÷")  # outside English the synthesiser names these itself


class ClauseBuilder:
    """Turns tokens into words, and releases them a clause at a time."""

    def __init__(self, language: str, first_words: int | None) -> None:
        self._language = language
        self._first_words = first_words
        self._released: list[Clause] = []
        self._has_released = False
        self._words: list[Word] = []
        self._length = 0
        self._ending = Ending.OPEN
        self._recent: deque[str] = deque(maxlen=_CONTEXT_WORDS)
        # Punctuation with no pending word to join goes in front of the next word, written but not said.
        self._stray = ""

    def add(self, token: Token) -> None:
        if starts_new_sentence(token.text, self._ending):
            self.end_sentence()
        before = " ".join(self._recent)[-_CONTEXT_CHARACTERS:]
        spoken = spoken_form(token.text, before, token.following, self._language)
        written = token.gap + token.text
        if is_speakable(spoken) or not _SYMBOL_WORDS.isdisjoint(spoken):
            self._add_word(written, spoken)
        elif self._words and (not token.gap or token.text.strip(OPENERS)):
            last = self._words[-1]
            marks = "".join(char for char in spoken if char in STOPS + PAUSES + CLOSERS)
            self._words[-1] = Word(last.written + written, last.spoken + marks)
            self._length += len(written)
        else:
            self._stray = (self._stray + written)[-_LONGEST_CLAUSE:]
            return
        self._recent.append(token.text)
        self._ending = ending_of(token.text, before, self._language)
        self._release_what_is_due()

    def end_sentence(self) -> None:
        """Release what is pending, spoken with a stop even if none was written."""
        if self._words and not ends_with(self._words[-1].spoken, STOPS + PAUSES):
            last = self._words[-1]
            self._words[-1] = Word(last.written, last.spoken + ".")
        self._release(len(self._words))
        self._recent.clear()
        self._ending = Ending.OPEN

    def flush(self) -> None:
        """Release what is pending as it stands."""
        if self._ending is Ending.UNSURE:
            self.end_sentence()
        self._release(len(self._words))

    def drop_pending(self) -> None:
        self._words, self._length, self._stray, self._ending = [], 0, "", Ending.OPEN
        self._recent.clear()

    def take_released(self) -> list[Clause]:
        released, self._released = self._released, []
        return released

    def _add_word(self, written: str, spoken: str) -> None:
        written, self._stray = self._stray + written, ""
        word = Word(written if self._words or self._has_released else written.lstrip(), spoken)
        self._words.append(word)
        self._length += _length_of(word)

    def _release_what_is_due(self) -> None:
        if self._ending is Ending.FINAL:
            self.end_sentence()
        elif self._first_clause_is_due():
            self._release(len(self._words))
        while self._length > _LONGEST_CLAUSE:
            self._release(self._best_split())

    def _first_clause_is_due(self) -> bool:
        if self._first_words is None or self._has_released:
            return False
        last = self._words[-1]
        if ends_with(last.spoken, PAUSES + "…") or last.spoken.endswith("..."):
            return True
        bound_to_next = last.spoken.lstrip(OPENERS).lower() in _BOUND_TO_NEXT_WORD
        bound_to_next |= self._ending in (Ending.TITLE, Ending.INITIAL)
        return len(self._words) >= self._first_words and not bound_to_next

    def _best_split(self) -> int:
        """Count the words of an overlong sentence to release: up to its last pause, else all that fit."""
        length, at_pause = 0, 0
        for count, word in enumerate(self._words[:-1], start=1):
            length += _length_of(word)
            if length >= _SHORTEST_SPLIT and ends_with(word.spoken, PAUSES):
                at_pause = count
        return at_pause or max(1, len(self._words) - 1)

    def _release(self, count: int) -> None:
        clause = Clause(tuple(self._words[:count]))
        del self._words[:count]
        self._length = sum(map(_length_of, self._words))
        if is_speakable(clause.spoken):
            self._released.append(clause)
            self._has_released = True


def _length_of(word: Word) -> int:
    return max(len(word.written), len(word.spoken) + 1)

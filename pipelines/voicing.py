"""Joins synthesised clauses into one utterance, and marks where each written word ends in it."""

from itertools import accumulate

from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, Samples, silence
from voice_server.audio.utterance import Utterance
from voice_server.engines.protocols import Speech
from voice_server.speaking.speech_text import Clause, Word

SENTENCE_GAP = round(0.12 * AGENT_RATE)


class Voicing:
    def __init__(self, utterance: Utterance, *, hold_back: bool) -> None:
        self._utterance, self._hold_back = utterance, hold_back
        self._converter = Converter(AGENT_RATE)
        self._held: list[Samples] = []
        self._length = 0
        self._clause = Clause(())
        self._clause_start = 0
        self._spoken_ends: list[float] = []
        self._marked = 0

    def begin(self, clause: Clause) -> None:
        if self._clause.words and self._clause.spoken.endswith(tuple(".?!。？！")):
            self._append(silence(SENTENCE_GAP))
        self._clause, self._clause_start, self._spoken_ends, self._marked = clause, self._length, [], 0

    def add(self, speech: Speech) -> None:
        self._spoken_ends += speech.word_ends
        spoken_so_far = accumulate(len(word.spoken.split()) for word in self._clause.words)
        for count in list(spoken_so_far)[self._marked :]:
            if count <= len(self._spoken_ends):
                self._mark(round(self._spoken_ends[count - 1] * AGENT_RATE) if count else 0)
        self._append(self._converter.convert(speech.samples, speech.rate))

    def end(self) -> None:
        """Words that the synthesiser gave no times for are spread by their length."""
        self._append(self._converter.flush())
        letters = list(accumulate(len(word.spoken) + 1 for word in self._clause.words))
        for reached in letters[self._marked :]:
            self._mark((self._length - self._clause_start) * reached // letters[-1])

    def abandon(self) -> None:
        """Forget the words that will now never have audio."""
        ends = self._utterance.word_ends
        while ends and ends[-1] > self._length:
            ends.pop()
        del self._utterance.words[len(ends) :]

    def finish(self) -> None:
        for samples in self._held:
            self._utterance.add_audio(samples)
        self._utterance.complete = True

    def _mark(self, end: int) -> None:
        ends, pieces = self._utterance.word_ends, len(self._clause.words[self._marked].pieces)
        start = max([self._clause_start, *ends[-1:]])
        length = max(self._clause_start + end - start, 0)
        ends += [start + length * count // pieces for count in range(1, pieces + 1)]
        self._marked += 1

    def _append(self, samples: Samples) -> None:
        self._length += len(samples)
        if self._hold_back:
            self._held.append(samples)
        else:
            self._utterance.add_audio(samples)


def clause_of(text: str, *, after_words: bool) -> Clause:
    """Text that is spoken just as it is written."""
    words = text.split()
    return Clause(
        tuple(Word(" " * bool(index or after_words) + word, word) for index, word in enumerate(words))
    )

"""One stretch of the agent's speech: audio that may still be growing, and where its words end."""

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np

from voice_server.audio.frames import AGENT_RATE, Samples, silence

LONGEST_REWIND = round(2.5 * AGENT_RATE)


class Utterance:
    """The audio and words of one reply, and the position up to which it has been played."""

    def __init__(self, reply: int, *, answers: bool = True) -> None:
        self.reply = reply
        self.answers = answers
        self.words: list[str] = []  # each with its leading space
        self.word_ends: list[int] = []  # in samples; words that have no audio yet have none
        self.length = 0
        self.position = 0
        self.complete = False
        self._audio = silence(4 * AGENT_RATE)

    def add_audio(self, samples: Samples) -> None:
        end = self.length + len(samples)
        if end > len(self._audio):
            self._audio = np.concatenate([self._audio, silence(end)])
        self._audio[self.length : end] = samples
        self.length = end

    def add_words(self, words: Iterable[str]) -> None:
        self.words.extend(words)

    def has_frame(self, size: int) -> bool:
        """Return whether `size` samples are ready. Fewer are enough once the utterance is complete."""
        waiting = self.length - self.position
        return waiting >= size or (waiting > 0 and self.complete)

    def peek(self, count: int) -> Samples:
        """Return the next `count` samples, padded with silence, without moving the position."""
        ahead = self._audio[self.position : self.position + count]
        return np.concatenate([ahead, silence(count - len(ahead))])

    def rewind(self, *, to_phrase: bool) -> None:
        """Go back to the start of this word, or of this phrase if that is near."""
        played = self.words_played
        starts = [0, *self.word_ends[:played]]
        phrases = [
            0,
            *(end for end, word in zip(starts[1:], self.words, strict=False) if not word[-1:].isalnum()),
        ]
        near = self.position - phrases[-1] <= LONGEST_REWIND
        self.position = min(phrases[-1] if to_phrase and near else starts[-1], self.position)

    @property
    def seconds_ahead(self) -> float:
        return (self.length - self.position) / AGENT_RATE

    @property
    def words_played(self) -> int:
        return self.words_before(self.position)

    def words_before(self, position: int) -> int:
        """Return how many words end at or before a sample position."""
        if self.complete and position >= self.length:
            return len(self.word_ends)
        return bisect_right(self.word_ends, position)

"""Joins synthesised clauses into one utterance, and marks where each written word ends in it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from itertools import accumulate

import numpy as np

from voice_server.audio.convert import Converter, at_speed
from voice_server.audio.frames import AGENT_RATE, Samples, silence
from voice_server.audio.utterance import Utterance
from voice_server.engines.protocols import Speech
from voice_server.engines.scheduler import Priority, working
from voice_server.errors import TimedOut
from voice_server.speaking.speech_text import Clause, Word

SENTENCE_GAP = round(0.12 * AGENT_RATE)
DEADLINE_SECONDS = 20  # for one clause
MARGIN_SECONDS = 0.35  # to wait out another job, plan a clause and make its first chunk


class Voicing:
    """Adds clauses to an utterance. With `hold_back`, their audio is added only by `release` or `finish`."""

    def __init__(self, utterance: Utterance, *, hold_back: bool = False, speed: float = 1.0) -> None:
        self.utterance, self.holds_back, self._speed = utterance, hold_back, speed
        self._converter = Converter(AGENT_RATE)
        self._held: list[Samples] = []
        self.length = 0
        self._clause = Clause(())
        self._clause_start = 0
        self._spoken_ends: list[float] = []
        self._marked = 0

    async def synthesise(
        self,
        clause: Clause,
        speech: AsyncGenerator[Speech],
        on_audio: Callable[[float], None] | None = None,
    ) -> None:
        """Add a clause as the synthesiser gives it. `on_audio` is told how long each chunk has queued."""
        to_stretch = list[Speech]()
        self._begin(clause)
        try:
            with working(Priority.DUE) as work:
                work.needed_at = self._needed_at()
                async with asyncio.timeout(DEADLINE_SECONDS), aclosing(speech):
                    async for chunk in speech:
                        (self._add if self._speed == 1 else to_stretch.append)(chunk)
                        if on_audio:
                            on_audio(work.queued)
                        work.needed_at = self._needed_at()
        except TimeoutError:
            raise TimedOut(f"It had not voiced a clause after {DEADLINE_SECONDS} s.") from None
        if to_stretch:
            self._add(_stretched(to_stretch, self._speed))
        self._end()

    def add_ready(self, clause: Clause, speech: Iterable[Speech]) -> None:
        """Add a clause whose audio was made ahead."""
        self._begin(clause)
        for chunk in speech:
            self._add(chunk)
        self._end()

    def add_audio(self, speech: Speech) -> None:
        """Add audio, and leave its words to be marked by others."""
        self._append(self._converter.convert(speech.samples, speech.rate))

    def flush(self) -> None:
        """Add the last of the audio, which the resampler holds back."""
        self._append(self._converter.flush())

    def cut(self, length: int) -> None:
        """Drop the audio after `length`, which must not have been played."""
        dropped, self.length = self.length - length, length
        if self.holds_back:
            self._held = [np.concatenate([silence(0), *self._held])[:length]]
        else:  # a last frame is read past the end, so the rest is overwritten too
            self.utterance.length = length
            self.utterance.add_audio(silence(dropped))
            self.utterance.length = length

    def abandon(self) -> None:
        """Forget the words that will now never have audio."""
        ends = self.utterance.word_ends
        while ends and ends[-1] > self.length:
            ends.pop()
        del self.utterance.words[len(ends) :]

    def release(self) -> None:
        """Add the audio that has been held back, and hold back no more."""
        held, self._held, self.holds_back = self._held, [], False
        for samples in held:
            self.utterance.add_audio(samples)

    def finish(self) -> None:
        self.release()
        self.utterance.complete = True

    def _needed_at(self) -> float:
        """Return when the next chunk must be begun, on the event loop's clock, to be ready in time."""
        return asyncio.get_running_loop().time() + max(self.utterance.seconds_ahead - MARGIN_SECONDS, 0)

    def _begin(self, clause: Clause) -> None:
        if self._clause.words and self._clause.spoken.endswith(tuple(".?!。？！")):
            self._append(silence(SENTENCE_GAP))
        self._clause, self._clause_start, self._spoken_ends, self._marked = clause, self.length, [], 0

    def _add(self, speech: Speech) -> None:
        self._spoken_ends += speech.word_ends
        spoken_so_far = accumulate(len(word.spoken.split()) for word in self._clause.words)
        for count in list(spoken_so_far)[self._marked :]:
            if count <= len(self._spoken_ends):
                self._mark(round(self._spoken_ends[count - 1] * AGENT_RATE) if count else 0)
        self.add_audio(speech)

    def _end(self) -> None:
        """Close the clause. Words that the synthesiser gave no times for are spread by their length."""
        self.flush()
        letters = list(accumulate(len(word.spoken) + 1 for word in self._clause.words))
        for reached in letters[self._marked :]:
            self._mark((self.length - self._clause_start) * reached // letters[-1])

    def _mark(self, end: int) -> None:
        ends, pieces = self.utterance.word_ends, len(self._clause.words[self._marked].pieces)
        start = max([self._clause_start, *ends[-1:]])
        length = max(self._clause_start + end - start, 0)
        ends += [start + length * count // pieces for count in range(1, pieces + 1)]
        self._marked += 1

    def _append(self, samples: Samples) -> None:
        self.length += len(samples)
        if self.holds_back:
            self._held.append(samples)
        else:
            self.utterance.add_audio(samples)


def _stretched(speech: list[Speech], speed: float) -> Speech:
    audio = at_speed(np.concatenate([chunk.samples for chunk in speech]), speech[0].rate, speed)
    return Speech(audio, speech[0].rate, [end / speed for chunk in speech for end in chunk.word_ends])


def clause_of(text: str, *, after_words: bool) -> Clause:
    """Return a clause that is spoken just as it is written."""
    words = text.split()
    return Clause(
        tuple(Word(" " * bool(index or after_words) + word, word) for index, word in enumerate(words))
    )

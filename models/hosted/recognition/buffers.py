"""What a recogniser's stream remembers: the audio that may have to be sent again, and the words so far.

Times are seconds from the start of the stream, whichever socket carried the audio.
"""

from dataclasses import replace
from statistics import fmean

from voice_server.audio.frames import CALLER_RATE, Samples, to_pcm16
from voice_server.engines.protocols import Words
from voice_server.errors import ProviderError

from .api import Result, Word

BYTES_PER_SECOND = 2 * CALLER_RATE
MOST_KEPT = 30_000  # characters: half an hour of speech, though only the open turn's are needed
LEAST_PER_WORD, LEAST_PER_RESULT = 5, 30
LEAST_OVERLAP = 0.2  # with a turn, of a long word that mostly comes before it: a start may take in silence


class AudioBuffer:
    """The end of a stream's audio, as 16-bit samples."""

    def __init__(self) -> None:
        self._pcm, self._dropped = bytearray(), 0

    @property
    def start(self) -> float:
        return self._dropped / BYTES_PER_SECOND

    @property
    def end(self) -> float:
        return (self._dropped + len(self._pcm)) / BYTES_PER_SECOND

    def add(self, samples: Samples) -> None:
        self._pcm += to_pcm16(samples).tobytes()

    def between(self, start: float, end: float) -> bytes:
        return bytes(self._pcm[self._index(start) : self._index(end)])

    def drop_before(self, time: float) -> None:
        count = self._index(time)
        del self._pcm[:count]
        self._dropped += count

    def _index(self, time: float) -> int:
        return min(max(2 * round(time * CALLER_RATE) - self._dropped, 0), len(self._pcm))


class WordBuffer:
    """A stream's final results, and the interim one that follows them."""

    def __init__(self) -> None:
        self.final_to = 0.0  # audio before this need never be sent again
        self.heard_to = 0.0  # the provider has reported on audio up to here
        self.forced_to = 0.0  # and has answered a request to make this much final
        self.given_to = 0.0  # words before this have gone to a turn that is closed
        self.finals = 0
        self._final: list[Result] = []
        self._interim: Result | None = None
        self._has_ended = False

    @property
    def has_interim(self) -> bool:
        return self._interim is not None

    @property
    def is_over(self) -> bool:
        """Whether the provider has ended a turn since its last word."""
        return self._has_ended and not self._interim

    def add(self, result: Result, offset: float) -> None:
        """Take a result from a socket whose audio began at `offset`."""
        if sum(map(_size, [*self._final, result])) > MOST_KEPT:
            self._final.clear()
            raise ProviderError("It gives far more words than the audio can hold.")
        words = [replace(word, start=word.start + offset, end=word.end + offset) for word in result.words]
        end = max(result.end + offset, self.final_to)
        if result.text and not words:
            words = [Word(result.text, max(self.final_to, offset), end)]
        result = replace(result, words=words, end=end)
        self.heard_to, self._interim = end, result if words and not result.is_final else None
        if result.is_final:
            self.final_to, self.finals = end, self.finals + 1
            self._final += [result] * bool(words)
            self._has_ended = result.ends_turn or (self._has_ended and not words)

    def between(self, start: float, end: float, after: float) -> tuple[Words, float]:
        """Return the words of a stretch that come after the time `after`, and when the last of them ends."""
        texts, found, language = [], list[Word](), None
        for result in filter(None, [*self._final, self._interim]):
            words = [word for word in result.words if _is_within(word, start, end, after)]
            if words:
                # The provider's own text has the right spaces, which some languages do without.
                is_whole = len(words) == len(result.words) and result.text
                texts.append(result.text if is_whole else " ".join(word.text for word in words))
                found, language = found + words, result.language or language
        if not found:
            return Words(""), after
        confidence = min(max(fmean(word.confidence for word in found), 0.0), 1.0)
        return Words(" ".join(texts), confidence, language=language), found[-1].end

    def drop_before(self, time: float) -> None:
        while self._final and self._final[0].words[-1].end < time:
            del self._final[0]


def _size(result: Result) -> int:
    return max(len(result.text), LEAST_PER_WORD * len(result.words), LEAST_PER_RESULT)


def _is_within(word: Word, start: float, end: float, after: float) -> bool:
    middle = (word.start + word.end) / 2
    return middle > after and max(middle, word.end - LEAST_OVERLAP) >= start and word.start < end

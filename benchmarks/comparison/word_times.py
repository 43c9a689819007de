"""Estimates when each word of a clip is spoken, from its text and its pauses."""

from bisect import bisect
from dataclasses import dataclass
from itertools import accumulate, chain, groupby

from ..latency.clips import Clip
from ..latency.word_errors import spoken_words


@dataclass(frozen=True)
class Word:
    """A word, and the times at which it starts and ends."""

    text: str
    start: float
    end: float


def timed_words(clip: Clip, began: float = 0.0) -> list[Word]:
    """Spread the words over the voiced stretches by their length, for a clip that plays from `began`.

    No word spans a pause, so the last word before a pause ends with its stretch, as the turn's last one does.
    """
    edges = [clip.start, *chain(*clip.pauses), clip.end]
    stretches = list(zip(edges[::2], edges[1::2], strict=True))
    voiced = list(accumulate(end - start for start, end in stretches))
    words = _spread(spoken_words(clip.text), 0, voiced[-1])
    timed = []
    for place, group in groupby(words, lambda word: bisect(voiced, (word.start + word.end) / 2)):
        start, end = stretches[place]
        timed += _spread([word.text for word in group], began + start, began + end)
    return timed


def _spread(words: list[str], start: float, end: float) -> list[Word]:
    letters = [0, *accumulate(len(word) + 1 for word in words)]
    times = [start + (end - start) * count / max(letters[-1], 1) for count in letters]
    return list(map(Word, words, times, times[1:]))

"""Speech for tests: each word is a tone of its own, so words can be read back from any audio."""

from collections.abc import Iterator
from itertools import count, groupby

import numpy as np

from voice_server.audio.frames import Samples, silence

WORD_SECONDS = 0.3
GAP_SECONDS = 0.03
SHORTEST_SECONDS = 0.1
LOWEST_HZ, STEP_HZ, PITCHES = 300, 2, 1500  # all within a phone line's band
STRIDE = 397  # words that follow each other get pitches that are far apart
AMPLITUDE = 0.15

_word_at: dict[int, str] = {}
_pitch_of: dict[str, int] = {}
_words_met = count()


def speak(text: str, rate: int, word_seconds: float = WORD_SECONDS) -> Samples:
    """Return audio in which each word of `text` is one tone."""
    time = np.arange(round((word_seconds - GAP_SECONDS) * rate)) / rate
    envelope = AMPLITUDE * np.minimum(np.minimum(time, time[::-1]) / 0.005, 1)
    gap = silence(round(word_seconds * rate) - len(time))
    tones = [
        envelope * np.sin(2 * np.pi * (LOWEST_HZ + STEP_HZ * _pitch(word)) * time) for word in text.split()
    ]
    return np.concatenate([silence(0), *(part for tone in tones for part in (tone, gap))], dtype=np.float32)


def read(audio: Samples, rate: int) -> str:
    """Return the words whose tones are in `audio`. A word with a dropout in it is still one word."""
    words: list[str] = []
    last_seconds = 0.0
    for word, seconds in _tones_in(audio, rate):
        if words[-1:] != [word] or last_seconds + seconds > WORD_SECONDS + GAP_SECONDS:
            words.append(word)
            last_seconds = 0.0
        last_seconds += seconds
    return " ".join(word for word in words if word)


def _tones_in(audio: Samples, rate: int) -> Iterator[tuple[str, float]]:
    """Yield the word and the seconds of each unbroken tone."""
    step = rate // 100
    frames = audio[: len(audio) // step * step].reshape(-1, step)
    start = 0
    for loud, run in groupby(np.sqrt(np.mean(frames**2, axis=1)) > 0.003):
        end = start + len(list(run))
        if loud and (end - start) * step >= SHORTEST_SECONDS * rate:
            spectrum = np.abs(np.fft.rfft(frames[start:end].ravel(), rate))  # one bin a hertz
            if spectrum.max() > 20 * spectrum.mean():
                pitch = round((int(spectrum.argmax()) - LOWEST_HZ) / STEP_HZ)
                yield _word_at.get(pitch, ""), (end - start) * step / rate
        start = end


def _pitch(word: str) -> int:
    if _word_at.get(_pitch_of.get(word, -1)) != word:  # when pitches run out, the oldest is used again
        pitch = _pitch_of[word] = next(_words_met) * STRIDE % PITCHES
        _word_at[pitch] = word
    return _pitch_of[word]

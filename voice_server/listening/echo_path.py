"""Finds out whether the agent's voice comes back on this line, and how late."""

import numpy as np

from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, silence

LONGEST_DELAY = round(0.6 * CALLER_RATE)
STEP = 4  # 4 kHz is enough to find a delay
SIZE = 8192
WINDOW = SIZE - LONGEST_DELAY // STEP
EVERY = CALLER_RATE // 5
LEAST_PEAK = 9.0  # standard deviations; unrelated speech reaches about 6
# For the first check, and on a line that has proved clean. A window that is nearly empty, as it is around one
# word in silence, can pass 10 by chance. The canceller would then swallow the caller for five seconds.
LEAST_UNEXPECTED_PEAK = 16.0
MISSES_AT_FIRST, MISSES_ONCE_FOUND = 4, 25


class EchoPath:
    """An estimate of the line's echo, from what was played and what was caught."""

    def __init__(self) -> None:
        self.delay: int | None = None  # in samples
        self._caught, self._played = silence(WINDOW), silence(SIZE)
        self._unchecked: list[tuple[Samples, Samples]] = []
        self._unchecked_length = self._misses = 0

    @property
    def is_clean(self) -> bool:
        return self._misses >= (MISSES_AT_FIRST if self.delay is None else MISSES_ONCE_FOUND)

    def add(self, caught: Samples, played: Samples) -> None:
        """Take the same stretch of time from each side, at that side's own rate."""
        self._unchecked.append((caught, played))
        self._unchecked_length += len(caught)
        if self._unchecked_length >= EVERY:
            caught, played = map(np.concatenate, zip(*self._unchecked, strict=True))
            self._caught = _shifted(self._caught, caught, STEP)
            self._played = _shifted(self._played, played, STEP * AGENT_RATE // CALLER_RATE)
            self._unchecked, self._unchecked_length = [], 0
            if np.std(self._played[-WINDOW // 3 :]) > 0.01:
                self._check()

    def _check(self) -> None:
        """Cross-correlate the two with the spectrum flattened, so that pitch makes no false peaks."""
        cross = np.fft.rfft(self._played) * np.conj(np.fft.rfft(self._caught * _TAPER, SIZE))
        correlation = np.abs(np.fft.irfft(cross / (np.abs(cross) + 1e-9))[: SIZE - WINDOW + 1])[::-1]
        expects_echo = self.delay is not None or 0 < self._misses < MISSES_AT_FIRST
        least = LEAST_PEAK if expects_echo else LEAST_UNEXPECTED_PEAK
        if correlation.max() > least / np.sqrt(SIZE):
            self.delay, self._misses = int(correlation.argmax()) * STEP, 0
        else:
            self._misses += 1


_TAPER = np.minimum(np.minimum(np.arange(WINDOW), np.arange(WINDOW)[::-1]) / 200, 1, dtype=np.float32)


def _shifted(kept: Samples, new: Samples, step: int) -> Samples:
    return np.concatenate([kept, new.reshape(-1, step) @ np.full(step, 1 / step, np.float32)])[-len(kept) :]

"""Cuts speech that does not stop into phrases, at the places where a cut does least harm."""

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.listening.activity import Activity, decibels
from voice_server.listening.detection import PreRoll

LONG_PAUSE_SECONDS = 0.35
SEARCHED_SHARE = 0.4  # of the longest phrase: its end, in which the quietest moment is looked for


class Phrasing:
    """Collects windows into phrases of `shortest` to `longest` seconds."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest * CALLER_RATE, longest * CALLER_RATE
        self.activity, self._pre_roll = Activity(), PreRoll()
        self._windows: list[Samples] = []
        self._lead = self._silent = 0  # samples before the first sound, and since the last

    def read(self, window: Samples, chance: float) -> Samples | None:
        """Take a window, and return the audio of a phrase if one ends here."""
        self.activity.read(window, chance)
        self._silent = 0 if self.activity.speaking else self._silent + len(window)
        if not self._windows and self._silent:
            self._pre_roll.keep(window)
            return None
        if not self._windows:
            self._windows, self._lead = [lead := self._pre_roll.take()], len(lead)
        self._windows.append(window)
        length = sum(map(len, self._windows)) - self._lead
        if self._silent and (length >= self._shortest or self._silent >= LONG_PAUSE_SECONDS * CALLER_RATE):
            return self._cut(len(self._windows))
        if length >= self._longest:
            count = max(round(SEARCHED_SHARE * self._longest / len(window)), 1)
            return self._cut(
                len(self._windows) - count + 1 + int(decibels(np.stack(self._windows[-count:])).argmin())
            )
        return None

    def _cut(self, count: int) -> Samples:
        phrase, self._windows, self._lead = self._windows[:count], self._windows[count:], 0
        return np.concatenate(phrase)

"""Hears the faint sounds in a pause that often come just before more speech, such as a breath."""

import math
from collections import deque

import numpy as np

from voice_server.listening.activity import AMBIENT_WINDOWS, SILENT_DB

RISE_DB = 7  # over the pause's quietest moment. The tail of a word only falls, and a steady line never rises
FALL_DB = 3  # from one window to the next, at which the sound is dying away
ABOVE_AMBIENT_DB = 3  # over the loudest tenth of the sound between turns, so that clatter holds no reply up
EVERY_SECONDS = 0.06


class Breaths:
    """Follows the level of the line while the caller is not speaking."""

    def __init__(self) -> None:
        # It starts quiet, or the first sounds of the first turn would pass for the line's own.
        self._ambient: deque[float] = deque([SILENT_DB] * (AMBIENT_WINDOWS // 3), AMBIENT_WINDOWS)
        self._quietest = self._last = math.inf
        self._least, self._heard_at = SILENT_DB, -math.inf

    @property
    def faintest(self) -> float:
        """The level that a breath must have to be heard on this line."""
        return max(float(np.percentile(self._ambient, 90)) + ABOVE_AMBIENT_DB, SILENT_DB)

    def note_ambient(self, level: float) -> None:
        """Take a window's level from between turns."""
        self._ambient.append(level)

    def begin_pause(self, level: float) -> None:
        self._quietest = self._last = level
        self._least = self.faintest

    def hears(self, level: float, now: float) -> bool:
        """Take a window's level from the pause, and return whether there is a sound to report."""
        is_sound = level > max(self._quietest + RISE_DB, self._least, self._last - FALL_DB)
        self._quietest, self._last = min(self._quietest, level), level
        if is_news := is_sound and now - self._heard_at >= EVERY_SECONDS:
            self._heard_at = now
        return is_news

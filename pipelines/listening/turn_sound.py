"""How the open turn has sounded so far."""

from collections import deque

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples, silence

from .activity import SILENT_DB, decibels

KEPT_WINDOWS = 250  # about eight seconds


class TurnSound:
    def __init__(self, since: float) -> None:
        self.voiced_seconds = 0.0
        self.peak_chance = 0.0
        self.peak_db = SILENT_DB
        self.stretch_since = since
        self.silent_since: float | None = None
        self._windows: deque[Samples] = deque(maxlen=KEPT_WINDOWS)

    def add(self, window: Samples, chance: float) -> None:
        self._windows.append(window)
        if self.silent_since is None:
            self.peak_chance = max(self.peak_chance, chance)
            self.peak_db = max(self.peak_db, float(decibels(window)))
            self.voiced_seconds += (chance >= 0.5) * len(window) / CALLER_RATE

    def pause(self, since: float) -> None:
        self.silent_since = since

    def resume(self, since: float) -> None:
        self.stretch_since, self.silent_since = since, None

    def audio(self) -> Samples:
        return np.concatenate([silence(0), *self._windows])

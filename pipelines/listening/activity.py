"""Finds where speech starts and pauses, from the detector's scores and the sound's level."""

from dataclasses import dataclass

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples

START_CHANCE, KEEP_CHANCE = 0.5, 0.3
START_SECONDS = 0.06
PAUSE_SECONDS = 0.12  # just longer than the silence inside a word, before a "t" or a "p"
RECENT_SECONDS = 1.5
# A detector's score lingers for a tenth of a second after the last sound; the level does not.
QUIET_BELOW_PEAK_DB = 32
PEAK_FALL_DB_PER_SECOND = 4
SILENT_DB = -66
PARTS = 4


@dataclass(frozen=True)
class Change:
    speaking: bool
    since: int  # in samples


class Activity:
    def __init__(self) -> None:
        self.speaking = False
        self._position = 0
        self._peak = float(SILENT_DB)
        self._last_sound = -round(RECENT_SECONDS * CALLER_RATE)
        self._onset: int | None = None

    def read(self, window: Samples, chance: float) -> Change | None:
        start, self._position = self._position, self._position + len(window)
        levels = 10 * np.log10(np.mean(window.reshape(PARTS, -1) ** 2, axis=1) + 1e-12)
        self._peak -= PEAK_FALL_DB_PER_SECOND * len(window) / CALLER_RATE
        if chance >= START_CHANCE:
            self._peak = max(self._peak, float(levels.max()))
        loud = np.flatnonzero(levels > max(self._peak - QUIET_BELOW_PEAK_DB, SILENT_DB))
        if not len(loud) or chance < (KEEP_CHANCE if self.speaking else START_CHANCE):
            self._onset = None
            if self.speaking and self._position - self._last_sound >= PAUSE_SECONDS * CALLER_RATE:
                self.speaking = False
                return Change(False, self._last_sound)
            return None
        part = len(window) // PARTS
        if self._onset is None:
            self._onset = start + int(loud[0]) * part
        # In a pause, the first sign of more speech must hold the reply back.
        resuming = start - self._last_sound < RECENT_SECONDS * CALLER_RATE
        starts = not self.speaking and (
            resuming or self._position - self._onset >= START_SECONDS * CALLER_RATE
        )
        if starts or self.speaking:
            self.speaking, self._last_sound = True, start + (int(loud[-1]) + 1) * part
        return Change(True, self._onset) if starts else None

"""Finds where speech starts and pauses, from the detector's scores and the sound's level."""

import math
from collections import deque
from dataclasses import dataclass
from statistics import median

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples, silence

START_CHANCE, RESUME_CHANCE, KEEP_CHANCE = 0.4, 0.5, 0.3
START_SECONDS = 0.06
PAUSE_SECONDS = 0.07  # a false pause costs one pass of recognition, and a late one delays every reply
LULL_SECONDS = 0.03  # of quiet in speech, which may be a pause or only the closure of a consonant
MID_SPEECH_SECONDS = 0.12  # a sender that leaves silence out goes on for longer than this after a word
RECENT_SECONDS = 1.5
# A detector's score lingers for a tenth of a second after the last sound; the level does not.
QUIET_BELOW_PEAK_DB = 32
PEAK_FALL_DB_PER_SECOND = 4
SILENT_DB = -66.0
PARTS = 4
RECENT_WINDOWS, AMBIENT_WINDOWS, VOICE_WINDOWS = 80, 150, 300
START_ABOVE_AMBIENT_DB, KEEP_ABOVE_AMBIENT_DB, CERTAIN_CHANCE = 6, 1, 0.9
LEAD_SECONDS, LEAD_ABOVE_AMBIENT_DB = 0.25, 10
STEADY_DB = 4  # speech varies by far more than this
DISTANT_DB = 18  # below the caller's own voice
BREATH_BELOW_PEAK_DB = 25
TURN_WINDOWS = 250  # that are kept of a turn: about eight seconds


@dataclass(frozen=True)
class Change:
    """A start or a pause of speech."""

    speaking: bool
    since: int  # in samples
    lead: int = 0  # samples of sound just before a start that the detector missed, such as the "s" of "stop"


def decibels(audio: Samples) -> Samples:
    """Return the level of each row."""
    levels: Samples = 10 * np.log10(np.einsum("...i,...i", audio, audio) / audio.shape[-1] + 1e-12)
    return levels


class Activity:
    """Follows whether the caller is speaking, window by window."""

    def __init__(self) -> None:
        self.speaking = False
        self.level = SILENT_DB  # of the newest window
        self._position = 0
        self._peak = self._background = SILENT_DB
        self._last_sound = -round(RECENT_SECONDS * CALLER_RATE)
        self._onset: int | None = None
        self._recent: deque[float] = deque(maxlen=RECENT_WINDOWS)
        self._voice: deque[float] = deque(maxlen=VOICE_WINDOWS)
        self._ambient: deque[float] = deque(maxlen=AMBIENT_WINDOWS)
        self._windows_of_speech = 0

    @property
    def in_lull(self) -> bool:
        """Whether the speech has gone quiet, though not yet for long enough to be a pause."""
        return self.speaking and self._position - self._last_sound >= LULL_SECONDS * CALLER_RATE

    @property
    def is_mid_speech(self) -> bool:
        """Whether there has been no more quiet than comes between two words."""
        return self._position - self._last_sound < MID_SPEECH_SECONDS * CALLER_RATE

    def read(self, window: Samples, chance: float) -> Change | None:
        start, self._position = self._position, self._position + len(window)
        powers = np.square(window).reshape(PARTS, -1).sum(axis=1).tolist()
        level = self.level = 10 * math.log10(sum(powers) / len(window) + 1e-12)
        self._follow_levels(level, chance, len(window))
        least = 10 ** (max(self._peak - QUIET_BELOW_PEAK_DB, SILENT_DB) / 10) * len(window) / PARTS
        loud = [index for index, power in enumerate(powers) if power > least]
        # In a pause, the first sign of more speech must hold the reply back.
        resuming = start - self._last_sound < RECENT_SECONDS * CALLER_RATE
        needed = KEEP_CHANCE if self.speaking else RESUME_CHANCE if resuming else START_CHANCE
        if not loud or chance < needed or level < self._quietest_speech(chance):
            if not self.speaking:
                self._ambient.append(level)
            self._onset = None
            if self.speaking and self._position - self._last_sound >= PAUSE_SECONDS * CALLER_RATE:
                self.speaking = False
                return Change(False, self._last_sound)
            return None
        part = len(window) // PARTS
        if self._onset is None:
            self._onset = start + loud[0] * part
        lasted = self._position - self._onset >= START_SECONDS * CALLER_RATE
        starts = not self.speaking and (resuming or lasted)
        if starts or self.speaking:
            self.speaking, self._last_sound = True, start + (loud[-1] + 1) * part
            self._note_speech(level)
        return Change(True, self._onset, self._lead(self._onset, len(window))) if starts else None

    def stop(self) -> None:
        """Take any speech to be over, with no pause to report."""
        self.speaking, self._onset = False, None

    def discount(self) -> None:
        """Take the recent sound for background. Until it stops, only what is louder counts."""
        self._background = float(np.percentile(self._recent, 95)) + 3

    def _lead(self, onset: int, size: int) -> int:
        before = list(self._recent)[: -math.ceil((self._position - onset) / size)]
        least = max(median(self._ambient or [SILENT_DB]), SILENT_DB) + LEAD_ABOVE_AMBIENT_DB
        return size * sum(level > least for level in before[-round(LEAD_SECONDS * CALLER_RATE / size) :])

    def _quietest_speech(self, chance: float) -> float:
        """Return the level that speech must reach. In a crowd, the detector hears voices all the time."""
        if chance >= CERTAIN_CHANCE or len(self._ambient) < AMBIENT_WINDOWS // 10:
            return self._background
        above = KEEP_ABOVE_AMBIENT_DB if self.speaking else START_ABOVE_AMBIENT_DB
        return max(self._background, median(self._ambient) + above)

    def _follow_levels(self, level: float, chance: float, samples: int) -> None:
        self._recent.append(level)
        self._peak -= PEAK_FALL_DB_PER_SECOND * samples / CALLER_RATE
        if chance >= START_CHANCE:
            self._peak = max(self._peak, level)
        if self._background > SILENT_DB and max(self._recent) < self._background - 10:
            self._background = SILENT_DB

    def _note_speech(self, level: float) -> None:
        self._voice.append(level)
        self._windows_of_speech += 1
        if self._windows_of_speech % (RECENT_WINDOWS // 4) or len(self._recent) < RECENT_WINDOWS:
            return
        steady = max(self._recent) - min(self._recent) < STEADY_DB
        if steady or max(self._recent) < np.percentile(self._voice, 85) - DISTANT_DB:
            self.discount()


class TurnSound:
    """How the open turn has sounded so far."""

    def __init__(self, since: float, faintest_db: float = SILENT_DB) -> None:
        self._faintest_db = faintest_db  # that can be heard over the line's own sound
        self.voiced_seconds = 0.0
        self.peak_chance = 0.0
        self.peak_db = SILENT_DB
        self.stretch_since = since  # when its newest stretch of speech began
        self.silent_since: float | None = None
        self._windows: deque[Samples] = deque(maxlen=TURN_WINDOWS)

    @property
    def hides_breaths(self) -> bool:
        """Whether the line is too loud, beside this voice, for a breath in a pause to be heard."""
        return self._faintest_db > max(self.peak_db - BREATH_BELOW_PEAK_DB, SILENT_DB + 10)

    def add(self, window: Samples, chance: float, level: float) -> None:
        self._windows.append(window)
        if self.silent_since is None:
            self.peak_chance = max(self.peak_chance, chance)
            self.peak_db = max(self.peak_db, level)
            self.voiced_seconds += (chance >= 0.5) * len(window) / CALLER_RATE

    def pause(self, since: float) -> None:
        self.silent_since = since

    def resume(self, since: float) -> None:
        self.stretch_since, self.silent_since = since, None

    def audio(self) -> Samples:
        return np.concatenate([silence(0), *self._windows])

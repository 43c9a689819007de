"""The audio just before speech is detected: a soft first sound comes before the detector is sure."""

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples, silence

KEPT = round(0.4 * CALLER_RATE)


class RunUp:
    def __init__(self) -> None:
        self._audio = silence(0)

    def keep(self, window: Samples) -> None:
        self._audio = np.concatenate([self._audio, window])[-KEPT:]

    def take(self) -> Samples:
        taken, self._audio = self._audio, silence(0)
        return taken

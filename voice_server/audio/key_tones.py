"""Generates telephone tones: DTMF for the keys, and ringing."""

import numpy as np

from voice_server.audio.frames import AGENT_RATE, Samples, silence

GRID = "123A456B789C*0#D"
ROW_HZ, COLUMN_HZ = (697, 770, 852, 941), (1209, 1336, 1477, 1633)
TONE_SECONDS, GAP_SECONDS, COMMA_SECONDS = 0.16, 0.08, 0.5


def key_tones(keys: str) -> Samples:
    """Return the DTMF tones for `keys`. A comma is a pause."""
    return np.concatenate([*map(_sound, keys)], dtype=np.float32)


def ringing_tone() -> Samples:
    return 0.3 * _chord((440, 480), 1.0, 2.5)


def _sound(key: str) -> Samples:
    if key == ",":
        return silence(round(COMMA_SECONDS * AGENT_RATE))
    row, column = divmod(GRID.index(key), 4)
    return _chord((ROW_HZ[row], COLUMN_HZ[column]), TONE_SECONDS, GAP_SECONDS)


def _chord(hertz: tuple[int, int], seconds: float, pause: float) -> Samples:
    phase = 2 * np.pi * np.arange(round(seconds * AGENT_RATE)) / AGENT_RATE
    tone = 0.25 * (np.sin(hertz[0] * phase) + np.sin(hertz[1] * phase))
    return np.concatenate([tone, silence(round(pause * AGENT_RATE))], dtype=np.float32)

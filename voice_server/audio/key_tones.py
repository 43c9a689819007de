"""The two tones of each key of a phone."""

import numpy as np

from voice_server.audio.frames import AGENT_RATE, Samples, silence

GRID = "123A456B789C*0#D"
ROW_HZ, COLUMN_HZ = (697, 770, 852, 941), (1209, 1336, 1477, 1633)
TONE_SECONDS, GAP_SECONDS, COMMA_SECONDS = 0.16, 0.08, 0.5


def key_tones(keys: str) -> Samples:
    return np.concatenate([*map(_sound, keys)], dtype=np.float32)


def _sound(key: str) -> Samples:
    if key == ",":
        return silence(round(COMMA_SECONDS * AGENT_RATE))
    row, column = divmod(GRID.index(key), 4)
    phase = 2 * np.pi * np.arange(round(TONE_SECONDS * AGENT_RATE)) / AGENT_RATE
    tone = 0.25 * (np.sin(ROW_HZ[row] * phase) + np.sin(COLUMN_HZ[column] * phase))
    return np.concatenate([tone, silence(round(GAP_SECONDS * AGENT_RATE))])

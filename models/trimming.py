"""Synthesisers begin and end with silence, which is pure delay."""

import numpy as np

from voice_server.audio.frames import Samples

AUDIBLE = 0.01
RUN_UP_SECONDS, TAIL_SECONDS = 0.005, 0.08


def silent_lead(audio: Samples, rate: int) -> int:
    loud = np.flatnonzero(np.abs(audio) > AUDIBLE)
    return max(int(loud[0]) - round(RUN_UP_SECONDS * rate), 0) if len(loud) else len(audio)


def without_silent_ends(audio: Samples, rate: int) -> Samples:
    end = len(audio) - silent_lead(audio[::-1], rate) + round(TAIL_SECONDS * rate)
    return audio[silent_lead(audio, rate) : end]

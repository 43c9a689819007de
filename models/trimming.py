"""Trims the silence that synthesisers put around speech, which the caller would hear as delay."""

import numpy as np

from voice_server.audio.frames import Samples

AUDIBLE = 0.01
LEAD_SECONDS, TAIL_SECONDS = 0.005, 0.08


def silent_lead(audio: Samples, rate: int) -> int:
    """Return how many samples can be dropped before the first sound."""
    loud = np.flatnonzero(np.abs(audio) > AUDIBLE)
    return max(int(loud[0]) - round(LEAD_SECONDS * rate), 0) if len(loud) else len(audio)


def without_silent_ends(audio: Samples, rate: int) -> Samples:
    """Return the audio with only a short silence at each end."""
    end = len(audio) - silent_lead(audio[::-1], rate) + round(TAIL_SECONDS * rate)
    return audio[silent_lead(audio, rate) : end]

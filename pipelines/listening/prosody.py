"""The tune of a turn's last moment. A finished sentence tends to sink and fade; a broken-off one stays up."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voice_server.audio.frames import CALLER_RATE, Samples

from .activity import decibels

RATE = CALLER_RATE // 2
FRAME, HOP = RATE // 25, RATE // 50
SHORTEST_PERIOD, LONGEST_PERIOD = RATE // 400, RATE // 70
SECONDS = 4
LAST_FRAMES = 8


def prosody(audio: Samples) -> dict[str, float]:
    """Each figure compares the last voiced sixth of a second with the speech before it."""
    audio = np.pad(audio[-SECONDS * CALLER_RATE :], (2 * FRAME, 0))
    halved = audio[len(audio) % 2 :].reshape(-1, 2).mean(axis=1)
    frames = sliding_window_view(halved, FRAME)[::HOP]
    correlation = np.fft.irfft(np.abs(np.fft.rfft(frames, 2 * FRAME)) ** 2)
    periods = SHORTEST_PERIOD + correlation[:, SHORTEST_PERIOD:LONGEST_PERIOD].argmax(axis=1)
    periodic = correlation[np.arange(len(frames)), periods] > 0.45 * correlation[:, 0]
    levels = decibels(frames)
    voiced = periodic & (levels > levels.max() - 28)
    if voiced.sum() < LAST_FRAMES:
        return {"pitch_shift": 0.0, "loudness_shift": 0.0}
    semitones, levels = -12 * np.log2(periods[voiced]), levels[voiced]
    shift = np.median(semitones[-LAST_FRAMES:]) - np.median(semitones)
    return {
        "pitch_shift": float(min(abs(shift), 5) / 5),
        "loudness_shift": float(np.clip(np.mean(levels[-LAST_FRAMES:]) - np.median(levels), -12, 6) / 6),
    }

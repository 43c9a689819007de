"""Measures the pitch at a turn's end. A finished sentence falls or rises; a broken-off one stays level."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.listening.activity import decibels

RATE = CALLER_RATE // 2
FRAME, HOP = RATE // 25, RATE // 50
SHORTEST_PERIOD, LONGEST_PERIOD = RATE // 400, RATE // 70
SECONDS = 4
LAST_FRAMES = 8
USUAL_SHIFT = 0.5  # which speaks neither for an end nor against one
TONE_BINS = 4  # on each side of a spectrum's peak
TONE_SHARE = 0.92  # of the power, in those bins. Voices have up to 0.88 there, and tones at least 0.95


def pitch_shift(audio: Samples) -> float:
    """Return how far the last voiced sixth of a second is from the usual pitch: 1 for five semitones."""
    audio = np.pad(audio[-SECONDS * CALLER_RATE :], (2 * FRAME, 0))
    halved = audio[len(audio) % 2 :].reshape(-1, 2).mean(axis=1)
    frames = sliding_window_view(halved, FRAME)[::HOP]
    spectra = np.abs(np.fft.rfft(frames, 2 * FRAME)) ** 2
    correlation = np.fft.irfft(spectra)
    periods = SHORTEST_PERIOD + correlation[:, SHORTEST_PERIOD:LONGEST_PERIOD].argmax(axis=1)
    periodic = correlation[np.arange(len(frames)), periods] > 0.45 * correlation[:, 0]
    levels = decibels(frames)
    voiced = periodic & (levels > levels.max() - 28)
    if voiced.sum() < LAST_FRAMES:
        return 0.0
    if _is_tone(spectra[voiced]):
        return USUAL_SHIFT
    semitones = -12 * np.log2(periods[voiced])
    return float(min(abs(np.median(semitones[-LAST_FRAMES:]) - np.median(semitones)), 5) / 5)


def _is_tone(spectra: Samples) -> bool:
    """Return whether the sound is beeps, such as a fake's words. Their pitch is no intonation."""
    is_near_peak = np.abs(np.arange(spectra.shape[1]) - spectra.argmax(axis=1)[:, None]) <= TONE_BINS
    return bool(np.median((spectra * is_near_peak).sum(axis=1) / spectra.sum(axis=1)) > TONE_SHARE)

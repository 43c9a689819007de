"""A quiet sound in a loop, which the playout puts where nothing else is heard."""

import numpy as np

from voice_server.audio.frames import AGENT_RATE, FRAME_SECONDS, Samples

FRAME = round(AGENT_RATE * FRAME_SECONDS)
# The RMS of its loudest half second: some 20 dB under speech. `EchoPath` ignores sound as faint as this,
# and must: it would find no echo of a hum or a beat, and have the canceller switched off.
LEVEL, LEVEL_FRAMES = 0.009, 25
FADE_SECONDS = 0.3
SEAM = AGENT_RATE // 200  # samples that are faded at each end, so that the loop does not click


class Background:
    """One call's place in a sound, and its fades. Making one reads all the samples, so do it in a thread."""

    def __init__(self, samples: Samples) -> None:
        self._samples, self._scale = samples, LEVEL / max(_loudness(samples), LEVEL)
        self._position = 0
        self._gain = self._step = 0.0

    def fade_in(self) -> None:
        self._step = FRAME_SECONDS / FADE_SECONDS

    def fade_out(self) -> None:
        self._step = min(self._step, -FRAME_SECONDS / FADE_SECONDS)

    def stop(self) -> None:
        """Fade out within the next frame."""
        self._step = -1.0

    def next_frame(self, *, gives_way: bool) -> Samples | None:
        """Return the next frame, or None if it is silent. To give way, it fades out within this one."""
        before, self._gain = self._gain, 0.0 if gives_way else min(max(self._gain + self._step, 0.0), 1.0)
        if not (before or self._gain):
            return None
        length = len(self._samples)
        places = np.arange(self._position, self._position + FRAME) % length
        self._position = (self._position + FRAME) % length
        seam = np.minimum(np.minimum(places, length - 1 - places) / SEAM, 1)
        gains = self._scale * seam * np.linspace(before, self._gain, FRAME)
        faded: Samples = (self._samples[places] * gains).astype(np.float32)
        return faded


def _loudness(samples: Samples) -> float:
    """Return the RMS of the loudest half second, which may be one where the loop starts again."""
    frames = np.resize(samples, (len(samples) // FRAME + LEVEL_FRAMES + 1, FRAME))
    powers = np.einsum("ij,ij->i", frames, frames) / FRAME
    return float(np.sqrt(np.convolve(powers, np.ones(LEVEL_FRAMES) / LEVEL_FRAMES, "valid").max()))

"""A queue of samples, whose cost does not depend on the size of the pieces that they come in."""

import numpy as np

from voice_server.audio.frames import Samples

SAMPLE_BYTES = 4


class SampleBuffer:
    def __init__(self) -> None:
        self._bytes = bytearray()

    def __len__(self) -> int:
        return len(self._bytes) // SAMPLE_BYTES

    def add(self, samples: Samples) -> None:
        self._bytes += samples.astype(np.float32, copy=False).tobytes()

    def take(self, count: int) -> Samples:
        """Remove the oldest `count` samples, or all if there are fewer, and return them."""
        taken = self._bytes[: count * SAMPLE_BYTES]
        del self._bytes[: len(taken)]
        return np.frombuffer(taken, np.float32)

    def clear(self) -> None:
        self._bytes.clear()

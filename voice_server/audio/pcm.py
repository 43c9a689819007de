"""Reads 16-bit audio that arrives in pieces, which may end in the middle of a sample."""

import numpy as np

from voice_server.audio.frames import Samples


class PcmReader:
    """Converts a stream of 16-bit PCM to samples, keeping an odd byte for the next piece.

    Make one for each reply, so that a byte left over never enters the next reply.
    """

    def __init__(self) -> None:
        self._half = b""

    def read(self, piece: bytes) -> Samples:
        data = self._half + piece
        self._half = data[len(data) // 2 * 2 :]
        return np.asarray(np.frombuffer(data, "<i2", len(data) // 2) / 32768, np.float32)

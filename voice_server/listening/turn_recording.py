"""Keeps the sound of one turn, with its pauses, for the author's code."""

from voice_server.audio.frames import CALLER_RATE, Samples, to_pcm16
from voice_server.turn_audio import TurnAudio

MOST_SAMPLES = 600 * CALLER_RATE
TAIL = CALLER_RATE // 5


class TurnRecording:
    """A turn's first ten minutes. `start` is its place in the caller's audio, in samples."""

    def __init__(self, start: int) -> None:
        self.is_secret = False
        self._start, self._pcm = start, bytearray()
        self._spoken = 0  # bytes up to the end of the last speech

    def add(self, samples: Samples, *, is_speech: bool) -> None:
        if len(self._pcm) < 2 * MOST_SAMPLES:
            self._pcm += to_pcm16(samples).tobytes()
        if is_speech:
            self._spoken = len(self._pcm)

    def go_on_from(self, earlier: "TurnRecording") -> None:
        """Put the turn that this one reopens before it, with silence for the time between them."""
        offset = 2 * min(self._start - earlier._start, MOST_SAMPLES)
        self._pcm[:0] = earlier._pcm[:offset].ljust(offset, b"\0")
        del self._pcm[2 * MOST_SAMPLES :]
        self._start, self._spoken = earlier._start, self._spoken + offset
        self.is_secret |= earlier.is_secret

    def audio(self) -> TurnAudio | None:
        if self.is_secret:
            return None
        return TurnAudio(bytes(self._pcm[: min(self._spoken + 2 * TAIL, 2 * MOST_SAMPLES)]), CALLER_RATE)

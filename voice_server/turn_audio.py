"""The sound of a caller's turn, as a hook is given it."""

import io
import wave
from dataclasses import dataclass, field


@dataclass(frozen=True)
class TurnAudio:
    """Mono 16-bit samples, from just before a turn's first sound until its last, with its pauses."""

    pcm: bytes = field(repr=False)
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.pcm) / 2 / self.rate

    @property
    def wav(self) -> bytes:
        """The content of a WAV file."""
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, self.rate, 0, "NONE", ""))
            writer.writeframes(self.pcm)
        return file.getvalue()

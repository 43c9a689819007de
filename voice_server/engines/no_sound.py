"""Stands in for all the audio engines in a typed call: it hears nothing, and any reply takes an instant."""

from collections.abc import AsyncGenerator, Sequence

from voice_server.audio.frames import AGENT_RATE, Samples, silence
from voice_server.engines import protocols


class NoSound(protocols.Detector, protocols.Recogniser, protocols.Synthesiser):
    window = 512

    def open(self, language: str = "", expected: Sequence[str] = (), hint: str = "") -> "NoSound":  # type: ignore[override]
        return self

    async def score(self, windows: Samples) -> Sequence[float]:
        return [0.0] * len(windows)

    async def speak(self, text: str, voice: str) -> AsyncGenerator[protocols.Speech]:
        yield protocols.Speech(silence(len(text)), AGENT_RATE)

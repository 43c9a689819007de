"""Synthesises a whole text as one clip, for the tests and benchmarks that play a caller."""

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import Samples
from voice_server.engines.protocols import Synthesiser
from voice_server.settings import Settings

LEVEL = 0.06  # root mean square: a clear voice at a microphone


def without_chance(settings: Settings) -> Settings:
    """Return settings with which Piper makes the same samples each run, unless they have options for it."""
    options = {"piper": {"noise_scale": 0, "noise_w_scale": 0}} | settings.engine_options
    return settings.model_copy(update={"engine_options": options})


async def spoken(synthesiser: Synthesiser, text: str, voice: str, rate: int) -> Samples:
    """Return the text as audio at `rate`, as loud as a clear voice at a microphone."""
    converter = Converter(rate)
    pieces = [converter.convert(chunk.samples, chunk.rate) async for chunk in synthesiser.speak(text, voice)]
    audio = np.concatenate([*pieces, converter.flush()])
    return audio * np.float32(LEVEL / np.std(audio)) if audio.any() else audio

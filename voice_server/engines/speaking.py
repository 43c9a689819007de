"""Synthesises a whole text as one clip, for the tests and benchmarks that play a caller."""

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import Samples
from voice_server.engines.protocols import Synthesiser

LEVEL = 0.06  # root mean square: a clear voice at a microphone
NO_CHANCE = {"piper": {"noise_scale": 0, "noise_w_scale": 0}}  # engine options for the same samples each run


async def spoken(synthesiser: Synthesiser, text: str, voice: str, rate: int) -> Samples:
    """Return the text as audio at `rate`, as loud as a clear voice at a microphone."""
    converter = Converter(rate)
    pieces = [converter.convert(chunk.samples, chunk.rate) async for chunk in synthesiser.speak(text, voice)]
    audio = np.concatenate([*pieces, converter.flush()])
    return audio * np.float32(LEVEL / np.std(audio)) if audio.any() else audio

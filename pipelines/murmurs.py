"""The agent's own backchannels, made ahead so that they fit into a pause."""

from itertools import cycle

import numpy as np

from voice_server.agent import base_language
from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, Samples
from voice_server.call.call import Call
from voice_server.engines.scheduler import Priority, working
from voice_server.journal.events import Murmured

# Real words: a small voice spells out "mm-hm", or garbles it.
ENGLISH, ANY_LANGUAGE = ("Right.", "I see.", "Okay."), ("Okay.",)
GAIN = 0.6


class Murmurs:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._texts = ENGLISH if base_language(call.agent) == "en" else ANY_LANGUAGE
        self._order = cycle(self._texts)
        self._audio: dict[str, Samples] = {}

    async def prepare(self) -> None:
        call = self._call
        try:
            with working(Priority.AHEAD):
                for text in self._texts:
                    converter = Converter(AGENT_RATE)
                    speech = call.engines.synthesiser.speak(text, call.agent.voice or call.settings.voice)
                    pieces = [converter.convert(chunk.samples, chunk.rate) async for chunk in speech]
                    self._audio[text] = GAIN * np.concatenate([*pieces, converter.flush()])
        except Exception as error:
            call.report("synthesiser", error)

    def play(self) -> None:
        if (text := next(self._order)) in self._audio:
            self._call.playout.murmur(self._audio[text])
            self._call.journal.record(Murmured(text))

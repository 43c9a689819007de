"""The agent's own backchannels, made ahead so that they fit into a pause."""

from itertools import cycle

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, Samples
from voice_server.call.call import Call
from voice_server.engines.scheduler import Priority, working
from voice_server.journal.events import Murmured

GAIN = 0.6


class Murmurs:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._texts = call.tongue.spoken.murmurs
        self._order = cycle(self._texts)
        self._audio: dict[str, Samples] = {}

    async def prepare(self) -> None:
        call = self._call
        try:
            with working(Priority.AHEAD):
                for text in self._texts:
                    converter = Converter(AGENT_RATE)
                    speech = call.engines.synthesiser.speak(text, call.tongue.voice)
                    pieces = [converter.convert(chunk.samples, chunk.rate) async for chunk in speech]
                    self._audio[text] = GAIN * np.concatenate([*pieces, converter.flush()])
        except Exception as error:
            call.report("synthesiser", error)

    def play(self) -> None:
        if self._texts is not self._call.tongue.spoken.murmurs:
            self._texts = self._call.tongue.spoken.murmurs
            self._order = cycle(self._texts)
            self._call.spawn(self.prepare)
        elif (text := next(self._order)) in self._audio:
            self._call.playout.murmur(self._audio[text])
            self._call.journal.record(Murmured(text))

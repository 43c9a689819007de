"""What the journal is told every two seconds: how loud each side was, and whether audio left on time."""

import asyncio
import base64
from collections.abc import Callable
from itertools import count

import numpy as np

from voice_server.audio.bus import Bus
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples
from voice_server.audio.playout import Playout
from voice_server.audio.tap import SETTLE_SECONDS, tapped
from voice_server.journal.events import LEVELS_PER_SECOND, Levels, LoopLag
from voice_server.journal.journal import Journal

EVERY_SECONDS = 2.0


class Gauges:
    def __init__(self, bus: Bus, playout: Playout, journal: Journal) -> None:
        self._bus, self._playout, self._journal = bus, playout, journal
        self._take: Callable[[float], tuple[Samples, Samples]] | None = None

    async def run(self) -> None:
        with tapped(self._bus) as self._take:
            for until in count(EVERY_SECONDS, EVERY_SECONDS):
                await asyncio.sleep(until + SETTLE_SECONDS - self._journal.now())
                self.read(until)

    def read(self, until: float) -> None:
        if self._take and not self._journal.ended:
            caller, agent = self._take(until)
            self._journal.record(Levels(_outline(caller, CALLER_RATE), _outline(agent, AGENT_RATE)))
            worst, late_frames = self._playout.take_lateness()
            self._journal.record(LoopLag(round(1000 * worst, 1), late_frames))


def _outline(audio: Samples, rate: int) -> str:
    """Enough to draw a waveform, and far too little to hear."""
    step = rate // LEVELS_PER_SECOND
    peaks = np.abs(audio[: len(audio) // step * step]).reshape(-1, step).max(axis=1)
    return base64.b64encode((255 * np.sqrt(np.minimum(peaks, 1))).astype(np.uint8).tobytes()).decode()

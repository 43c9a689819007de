"""What the journal is told every two seconds: how loud each side was, and whether audio left on time."""

import base64

import numpy as np

from voice_server.audio.bus import Bus
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples
from voice_server.audio.playout import Playout
from voice_server.audio.tap import blocks
from voice_server.journal.events import LEVELS_PER_SECOND, Levels, LoopLag
from voice_server.journal.journal import Journal

EVERY_SECONDS = 2.0


async def read_gauges(bus: Bus, playout: Playout, journal: Journal) -> None:
    async for caller, agent in blocks(bus, journal, EVERY_SECONDS):
        journal.record(Levels(_outline(caller, CALLER_RATE), _outline(agent, AGENT_RATE)))
        worst, late_frames = playout.take_lateness()
        journal.record(LoopLag(round(1000 * worst, 1), late_frames))


def _outline(audio: Samples, rate: int) -> str:
    """Enough to draw a waveform, and far too little to hear."""
    step = rate // LEVELS_PER_SECOND
    peaks = np.abs(audio[: len(audio) // step * step]).reshape(-1, step).max(axis=1)
    return base64.b64encode((255 * np.sqrt(np.minimum(peaks, 1))).astype(np.uint8).tobytes()).decode()

"""A call's audio in both directions, and whether anyone is there to hear it."""

import asyncio
import base64
from collections.abc import Callable
from itertools import count

import numpy as np

from voice_server.audio.bus import Bus
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, silence
from voice_server.audio.input import AudioInput
from voice_server.audio.playout import Playout
from voice_server.audio.tap import SETTLE_SECONDS, tapped
from voice_server.call.call import LOST, Signalling
from voice_server.conversation.dictation import Dictation
from voice_server.journal.events import (
    LEVELS_PER_SECOND,
    TRANSFERRED,
    CallConnected,
    Levels,
    LineChanged,
    LoopLag,
)
from voice_server.journal.sink import EventSink

MEASURE_EVERY_SECONDS = 2.0


class Line:
    """The caller's audio on its way to the bus, and the agent's on its way out. Frames are not events."""

    def __init__(self, events: EventSink, dictation: Dictation) -> None:
        self._events = events
        self.bus = Bus()
        self.input = AudioInput(events.now, self.bus, lambda: dictation.secret)
        self.playout = Playout(events, self.bus.agent)
        self.signalling: Signalling | None = None
        self.forward_to: Callable[[Samples], None] | None = None
        self._away: set[str] = set()
        self._connected = asyncio.Event()
        self._take: Callable[[float], tuple[Samples, Samples]] | None = None

    def connect(
        self, codec_ms: float, signalling: Signalling | None, clear: Callable[[], None] | None
    ) -> None:
        if not (self._connected.is_set() or self._events.ended):
            self.signalling, self.playout.clear_far_buffer = signalling, clear
            self._connected.set()
            self._events.send(CallConnected(codec_ms))

    def push_audio(self, samples: Samples) -> None:
        if self.forward_to:
            self.forward_to(samples)
        # What comes on a line that was taken for lost is what the caller has said meanwhile.
        self.input.feed(silence(len(samples)) if self._away - {LOST} else samples)

    def wait_in_mid_speech(self, seconds: float) -> None:
        self.input.mid_speech_wait = seconds

    def set_away(self, reason: str, away: bool) -> None:
        """Add or remove a reason why nothing is to be played or heard."""
        if away != (reason in self._away):
            self._away ^= {reason}
            self.playout.set_away(bool(self._away))
            self._events.send(LineChanged(tuple(sorted(self._away))))

    def hang_up(self, reason: str) -> None:
        """End the call. One that is joined to a person counts as transferred, whatever ends it."""
        self._events.end(TRANSFERRED if "joined" in self._away else reason)

    async def play(self) -> None:
        try:
            await self._connected.wait()
            await self.playout.run()
        finally:  # the transport holds the call, so each would keep the other
            self.signalling = self.playout.clear_far_buffer = self.forward_to = None

    async def keep_measuring(self) -> None:
        with tapped(self.bus) as self._take:
            for until in count(MEASURE_EVERY_SECONDS, MEASURE_EVERY_SECONDS):
                await asyncio.sleep(until + SETTLE_SECONDS - self._events.now())
                self.measure(until)

    def measure(self, until: float) -> None:
        """Send how loud each side has been up to this time, and whether frames have left on time."""
        if self._take:
            caller, agent = self._take(until)
            self._events.send(Levels(_outline(caller, CALLER_RATE), _outline(agent, AGENT_RATE)))
            worst, late_frames = self.playout.take_lateness()
            self._events.send(LoopLag(round(1000 * worst, 1), late_frames))


def _outline(audio: Samples, rate: int) -> str:
    """Return the audio's peaks: enough to draw a waveform, and far too little to hear."""
    step = rate // LEVELS_PER_SECOND
    peaks = np.abs(audio[: len(audio) // step * step]).reshape(-1, step).max(axis=1)
    return base64.b64encode((255 * np.sqrt(np.minimum(peaks, 1))).astype(np.uint8).tobytes()).decode()

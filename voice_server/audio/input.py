"""Puts the caller's audio on the call's clock, and keeps it coming when the line goes dead."""

import asyncio
from collections.abc import Callable

from voice_server.audio.bus import Channel
from voice_server.audio.frames import CALLER_RATE, FRAME_SECONDS, Frame, Samples, silence
from voice_server.journal.journal import Journal

STARVED_SECONDS = 0.3  # longer than ordinary jitter, so that no pause is invented inside a word
DRIFT = 1.01  # a sender whose clock is slow must not fall ever further behind


class AudioInput:
    def __init__(self, journal: Journal, channel: Channel) -> None:
        self._now = journal.now
        self._channel = channel
        self._end: float | None = None
        self._arrived = 0.0
        self.deaf = self.off_the_record = False
        self.also_to: Callable[[Samples], None] | None = None  # another line, that this one is joined to

    @property
    def is_flowing(self) -> bool:
        return self._end is not None

    def feed(self, samples: Samples) -> None:
        self._arrived = self._now()
        if self.also_to:
            self.also_to(samples)
        self._publish(silence(len(samples)) if self.deaf else samples)

    def _publish(self, samples: Samples) -> None:
        length, end = len(samples) / CALLER_RATE, self._now()
        if self._end is not None and end - self._end - length < STARVED_SECONDS:
            end = min(end, self._end + length * DRIFT)  # a late packet was not spoken late
        self._end = end
        self._channel.publish(Frame(samples, end - length, self._now() - end, self.off_the_record))

    async def run(self) -> None:
        """Stands in with silence for a sender that is muted or has stopped, so that turns still end."""
        while True:
            await asyncio.sleep(max(FRAME_SECONDS, self._arrived + STARVED_SECONDS - self._now()))
            await asyncio.sleep(0)  # after a stall of the loop, packets that are waiting go first
            if self._end is not None and self._now() - self._arrived >= STARVED_SECONDS:
                self._publish(silence(round(min(self._now() - self._end, 1) * CALLER_RATE)))

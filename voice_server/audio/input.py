"""Puts the caller's audio on the call's clock, and keeps it coming when the line goes dead."""

import asyncio
from collections.abc import Callable

from voice_server.audio.bus import Channel
from voice_server.audio.frames import CALLER_RATE, FRAME_SECONDS, Frame, Samples, silence

STARVED_SECONDS = 0.3  # longer than ordinary jitter, so that no pause is invented inside a word
DRIFT = 1.01  # a sender whose clock is slow must not fall ever further behind


class AudioInput:
    """Publishes the caller's audio as frames. While `is_secret()`, they are marked as off the record."""

    def __init__(self, now: Callable[[], float], channel: Channel, is_secret: Callable[[], bool]) -> None:
        self._now, self._channel, self._is_secret = now, channel, is_secret
        self._end: float | None = None
        self._arrived = 0.0

    @property
    def is_flowing(self) -> bool:
        return self._end is not None

    def feed(self, samples: Samples) -> None:
        self._arrived = self._now()
        self._publish(samples)

    def _publish(self, samples: Samples) -> None:
        length, end = len(samples) / CALLER_RATE, self._now()
        if self._end is not None and end - self._end - length < STARVED_SECONDS:
            end = min(end, self._end + length * DRIFT)  # a late packet was not spoken late
        self._end = end
        self._channel.publish(Frame(samples, end - length, self._now() - end, self._is_secret()))

    async def run(self) -> None:
        """Publish silence for a sender that is muted or has stopped, so that turns still end."""
        while True:
            due = max(self._now() + FRAME_SECONDS, self._arrived + STARVED_SECONDS)
            await asyncio.sleep(due - self._now())
            if self._now() - due > FRAME_SECONDS:  # the loop stalled, so packets may be waiting to be read
                await asyncio.sleep(FRAME_SECONDS)
            if self._end is not None and self._now() - self._arrived >= STARVED_SECONDS:
                self._publish(silence(round(min(self._now() - self._end, 1) * CALLER_RATE)))

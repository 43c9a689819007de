"""Puts the caller's audio on the call's clock, and decides whether audio that is missing is late or silence.

When audio stops, nothing tells a stalled line from a muted microphone. So it is waited for only where there
is reason to: in the middle of speech, and on a line whose audio has just come in bursts.
"""

import asyncio
from collections.abc import Callable
from math import inf

from voice_server.audio.bus import MOST_LATE_SECONDS, Bus
from voice_server.audio.frames import CALLER_RATE, FRAME_SECONDS, Frame, Samples, silence
from voice_server.token_bucket import TokenBucket

OVERDUE_SECONDS = 0.1
STARVED_SECONDS = 0.3  # longer than ordinary jitter
MID_SPEECH_SECONDS = 1.05  # it outlasts a Wi-Fi scan or a handover, and a muted caller still gets an answer
BURST_MARGIN, LONGEST_BURST_WAIT, BURSTS_REMEMBERED_SECONDS = 1.5, 2.5, 10
BURST_SPEED = 3  # audio that comes this many times faster than speech is a backlog
MOST_SPEED = 2  # that is kept up; the rest is dropped, since every frame costs the event loop
DRIFT = 1.01  # a sender whose clock is slow must not fall ever further behind
FILL = CALLER_RATE // 10


class AudioInput:
    """Publishes the caller's audio as frames. While `is_secret()`, they are marked as off the record."""

    def __init__(self, now: Callable[[], float], bus: Bus, is_secret: Callable[[], bool]) -> None:
        self.mid_speech_wait = MID_SPEECH_SECONDS
        self._now, self._bus, self._is_secret = now, bus, is_secret
        self._allowance = TokenBucket(MOST_SPEED * CALLER_RATE, 2 * MOST_LATE_SECONDS * CALLER_RATE)
        self._arrived = self._burst_at = -inf
        self._heard_to = self._published_to = 0.0  # the second includes the silence that stands in for audio
        self._burst_wait = 0.0
        self._is_delayed = False
        # What has come since a gap. Its times are known only once it is clear how much of the gap it fills.
        self._unplaced: list[Samples] = []
        self._unplaced_seconds = 0.0
        self._placing: asyncio.TimerHandle | None = None

    @property
    def is_flowing(self) -> bool:
        return self._arrived > -inf

    def feed(self, samples: Samples) -> None:
        if not len(samples) or not self._allowance.spend(len(samples)):
            return
        now, seconds = self._now(), len(samples) / CALLER_RATE
        if not self.is_flowing:
            self._heard_to = now - seconds
        self._arrived, missing = now, now - self._heard_to - seconds
        if not self._unplaced and missing < STARVED_SECONDS:
            self._heard_to = min(now, self._heard_to + seconds * DRIFT)  # a late packet was not spoken late
            self._publish(samples, self._heard_to)
            return
        self._unplaced.append(samples)
        self._unplaced_seconds += seconds
        if now - self._heard_to - self._unplaced_seconds < FRAME_SECONDS:
            self._place()
        elif not self._placing:
            self._wait_for_backlog(now)

    async def run(self) -> None:
        """Say when audio is overdue. When it is given up on, publish silence, so that turns still end."""
        while True:
            due = max(self._now() + FRAME_SECONDS, self._arrived + OVERDUE_SECONDS)
            await asyncio.sleep(due - self._now())
            if self._now() - due > FRAME_SECONDS:  # the loop stalled, so packets may be waiting to be read
                await asyncio.sleep(FRAME_SECONDS)
            if self.is_flowing and not self._unplaced:
                waited, patience = self._now() - self._arrived, self._patience()
                if waited >= max(patience, STARVED_SECONDS):
                    self._fill(self._now())
                elif patience and waited >= OVERDUE_SECONDS and not self._is_delayed:
                    self._publish(silence(0), self._heard_to, is_delayed=True)

    def _patience(self) -> float:
        is_bursty = self._now() - self._burst_at < BURSTS_REMEMBERED_SECONDS
        return max(self.mid_speech_wait * self._bus.is_mid_speech, self._burst_wait * is_bursty)

    def _wait_for_backlog(self, since: float) -> None:
        if self._now() - since < self._unplaced_seconds / BURST_SPEED:
            loop = asyncio.get_running_loop()
            self._placing = loop.call_later(FRAME_SECONDS, self._wait_for_backlog, since)
        else:
            self._place()

    def _place(self) -> None:
        """Publish what has come since a gap as if it ended when it came, and learn whether it was late."""
        if self._placing:
            self._placing.cancel()
        pieces, seconds, now = self._unplaced, self._unplaced_seconds, self._arrived
        self._unplaced, self._unplaced_seconds, self._placing = [], 0.0, None
        if seconds > (gap := now - self._heard_to) / 2:
            known = self._burst_wait if now - self._burst_at < BURSTS_REMEMBERED_SECONDS else 0.0
            self._burst_wait, self._burst_at = min(max(BURST_MARGIN * gap, known), LONGEST_BURST_WAIT), now
        # A shorter gap is only jitter, and silence in its place may fall inside a word.
        if (end := now - seconds) - self._published_to > OVERDUE_SECONDS:
            self._fill(end, is_delayed=True)
        for number, piece in enumerate(pieces, 1):
            end += len(piece) / CALLER_RATE
            self._publish(piece, end, is_delayed=number < len(pieces))
        self._heard_to = now

    def _fill(self, until: float, *, is_delayed: bool = False) -> None:
        missing = round(min(until - self._published_to, MOST_LATE_SECONDS) * CALLER_RATE)
        for left in range(missing, 0, -FILL):
            length = min(left, FILL)
            self._publish(silence(length), until - (left - length) / CALLER_RATE, is_delayed=is_delayed)

    def _publish(self, samples: Samples, end: float, *, is_delayed: bool = False) -> None:
        self._published_to, self._is_delayed = end, is_delayed
        at, late = end - len(samples) / CALLER_RATE, self._now() - end
        self._bus.caller.publish(Frame(samples, at, late, self._is_secret(), is_delayed=is_delayed))

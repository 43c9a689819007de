"""The caller's end of a benchmark call, which simulates a bad line and measures the audio that arrives."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from voice_server.audio.frames import FRAME_SECONDS, Frame, Samples, silence
from voice_server.transports.webrtc.dialler import AUDIBLE_RMS, FRAME, Line

ROOM_RMS = 0.0003  # no real microphone is silent
ECHO_GAIN, ECHO_SECONDS = 10 ** (-15 / 20), 0.2
LATE_SECONDS = 0.06
HUSHED_GAIN = 10 ** (-10 / 20)
HUSHED_SECONDS, SILENT_SECONDS = 0.4, 0.45


class MeasuredLine(Line):
    """A line that can add noise, echo, loss and jitter, and that keeps each received frame's level."""

    def __init__(
        self,
        *,
        bed: Samples | None = None,
        loss: float = 0.0,
        jitter: float = 0.0,
        echo: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        room = np.random.default_rng(seed).normal(0, ROOM_RMS, 97 * FRAME).astype(np.float32)
        self._bed, self._sent = room if bed is None else bed, 0
        self._loss, self._jitter, self._chance = loss, jitter, random.Random(seed)
        self.is_impaired = bool(loss or jitter)
        self._returning = deque([silence(FRAME)] * round(ECHO_SECONDS / FRAME_SECONDS)) if echo else None
        self.levels: list[tuple[float, float]] = []  # when each frame arrived, and how loud it was

    async def next_frame(self) -> Frame:
        frame = await super().next_frame()
        added = self._bed.take(np.arange(self._sent, self._sent + FRAME), mode="wrap")
        self._sent += FRAME
        if self._returning:
            added = added + ECHO_GAIN * np.resize(self._returning.popleft(), FRAME)
        return Frame(frame.samples + added, frame.at)

    def carry(self, deliver: Callable[[], object], *, outward: bool) -> None:
        """Deliver, delay or lose a packet. Loss alone is outward only; with jitter, it goes both ways."""
        if self._jitter:
            if self._chance.random() >= self._loss:
                asyncio.get_running_loop().call_later(self._chance.uniform(0, self._jitter), deliver)
        elif not (outward and self._chance.random() < self._loss):
            deliver()

    def receive(self, samples: Samples) -> None:
        if len(samples):
            self.levels.append((time.perf_counter(), float(np.sqrt(np.mean(samples**2)))))
            if self._returning is not None:
                self._returning.append(samples)

    def audible(self, since: float = 0.0) -> list[float]:
        return [at for at, level in self.levels if at >= since and level > AUDIBLE_RMS]

    async def first_sound(self, since: float, until: float) -> float | None:
        while not (heard := self.audible(since)) and time.perf_counter() < until:
            await asyncio.sleep(0.05)
        return heard[0] if heard else None

    def talking_share(self, since: float, until: float) -> float:
        return sum(at < until for at in self.audible(since)) * FRAME_SECONDS / (until - since)

    def longest_silence(self, since: float, until: float) -> float:
        """Return the longest silence between two sounds. The silence after a short reply does not count."""
        return max(
            (b - a - FRAME_SECONDS for a, b in pairwise(self.audible(since)) if a < until), default=0.0
        )

    def fell_silent(self, since: float) -> float | None:
        moments = pairwise([since, *self.audible(since), time.perf_counter()])
        return next((before for before, after in moments if after - before >= SILENT_SECONDS), None)

    def fell_quiet(self, since: float) -> float | None:
        """Return when the loudest frames first stayed 10 dB under those of the two seconds before `since`."""
        before = [level for at, level in self.levels if since - 2 <= at < since]
        limit = HUSHED_GAIN * float(np.percentile(before or [0], 95))
        loud = [at for at, level in self.levels if at >= since and level > limit]
        moments = pairwise([since, *loud, time.perf_counter()])
        return next((before for before, after in moments if after - before >= HUSHED_SECONDS), None)

    def late_frames(self) -> int:
        return sum(b - a > LATE_SECONDS for (a, _), (b, _) in pairwise(self.levels))


async def sleep_until(moment: float) -> None:
    await asyncio.sleep(moment - time.perf_counter())

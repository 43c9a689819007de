"""The caller's end of a benchmark call, which simulates a bad line and measures the audio that arrives."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

from voice_server.audio.frames import FRAME_SECONDS, Frame, Samples, silence
from voice_server.transports.webrtc.dialler import AUDIBLE_RMS, FRAME, Line

ROOM_RMS = 0.0003  # no real microphone is silent
ECHO_GAIN, ECHO_SECONDS = 10 ** (-15 / 20), 0.2
LATE_SECONDS = 0.06
HUSHED_POWER = 10 ** (-10 / 10)
HUSHED_SECONDS, SILENT_SECONDS = 0.5, 0.6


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

    async def wait_for_quiet(self, seconds: float, longest: float) -> None:
        """Wait until the agent has been silent for `seconds`, but no longer than `longest`."""
        began = time.perf_counter()
        quiet = began + seconds
        while time.perf_counter() < min(quiet, began + longest):
            await sleep_until(quiet)
            quiet = max([quiet, *(at + seconds for at in self.audible(began)[-1:])])

    def silences(self, since: float, until: float) -> list[tuple[float, float]]:
        """Return the start and length of each stretch between audible frames. The last runs to `until`."""
        marks = [since - FRAME_SECONDS, *(at for at in self.audible(since) if at < until), until]
        return [(a + FRAME_SECONDS, b - a - FRAME_SECONDS) for a, b in pairwise(marks)]

    def speech_power(self, since: float, until: float) -> float:
        """Return the mean power while the agent is audible."""
        talking = self.talking_share(since, until) * (until - since)
        return self._energy(since, until) / max(talking, FRAME_SECONDS)

    def fell_silent(self, since: float, until: float) -> float | None:
        return next((at for at, length in self.silences(since, until) if length >= SILENT_SECONDS), None)

    def fell_quiet(self, since: float, silent: float) -> float:
        """Return when the next half second was first 10 dB under the speech before `since`, or `silent`."""
        faint = HUSHED_SECONDS * HUSHED_POWER * self.speech_power(since - 1, since)
        moments = map(float, np.arange(since, silent, 0.01))
        return next((at for at in moments if self._energy(at, at + HUSHED_SECONDS) < faint), silent)

    def _energy(self, since: float, until: float) -> float:
        return FRAME_SECONDS * sum(level**2 for at, level in self.levels if since <= at < until)


def late_frames(arrivals: Iterable[float]) -> int:
    """Count the frames that arrived more than three frame times after the one before."""
    return sum(b - a > LATE_SECONDS for a, b in pairwise(arrivals))


async def sleep_until(moment: float) -> None:
    await asyncio.sleep(moment - time.perf_counter())

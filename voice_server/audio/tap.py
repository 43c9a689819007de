"""Collects both sides of a call, aligned on its clock, to be read in blocks."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from voice_server.audio.bus import BACKLOG_FRAMES, Bus
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Frame, Samples, silence

SETTLE_SECONDS = 0.4  # by when even a late packet has come
SLACK_SECONDS = 0.03  # a frame this near its place is joined on as it is, with no click


class _Track:
    def __init__(self, frames: asyncio.Queue[Frame], rate: int) -> None:
        self._frames, self._rate = frames, rate
        self._pieces = [silence(0)]
        self._taken = self._length = 0
        self._is_delayed = False

    def settled(self, seconds: float) -> float:
        """Return this time or, if audio before it is still to come, the last whole second that has come."""
        while not self._frames.empty():
            self._add(self._frames.get_nowait())
        return min(seconds, self._length // self._rate) if self._is_delayed else seconds

    def take_until(self, seconds: float) -> Samples:
        end = max(round(seconds * self._rate), self._taken)
        audio = np.concatenate([*self._pieces, silence(max(end - self._length, 0))])
        block: Samples = audio[: end - self._taken]
        rest = audio[len(block) :]
        self._pieces, self._taken, self._length = [rest], end, max(end, self._length)
        return block

    def _add(self, frame: Frame) -> None:
        samples, gap = frame.samples, round(frame.at * self._rate) - self._length
        samples = silence(len(samples)) if frame.off_the_record else samples
        if abs(gap) > SLACK_SECONDS * self._rate:
            samples = np.concatenate([silence(gap), samples]) if gap > 0 else samples[-gap:]
        self._pieces.append(samples)
        self._length += len(samples)
        self._is_delayed = frame.is_delayed


@contextmanager
def tapped(bus: Bus) -> Iterator[Callable[[float], tuple[Samples, Samples]]]:
    """Yield a function that takes the caller's and the agent's audio up to a time, each at its own rate."""
    with bus.caller.subscribe(BACKLOG_FRAMES) as heard, bus.agent.subscribe(BACKLOG_FRAMES) as said:
        caller, agent = _Track(heard, CALLER_RATE), _Track(said, AGENT_RATE)

        def take(seconds: float) -> tuple[Samples, Samples]:
            until = min(caller.settled(seconds), agent.settled(seconds))
            return caller.take_until(until), agent.take_until(until)

        yield take

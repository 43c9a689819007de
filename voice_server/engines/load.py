"""Detects when there is more work than the cores can do in time, so that optional work is dropped first."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

LASTS_SECONDS = 3.0
SLOW_TURN_SECONDS = 0.3  # that a finished turn queued for a model
SLOW_AUDIO_SECONDS = 0.2  # that audio which is due queued for one
TICK_SECONDS, SLOW_TICK_SECONDS = 0.05, 0.012  # a frame is late at 40 ms
SLOW_TICKS, OF_TICKS = 4, 20


class LoadMonitor:
    """A watch on the waits for models and for the event loop, which says what work to shed.

    Nothing is shed while there is only one call, since no other would gain.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._turn_waited_at = self._audio_waited_at = -math.inf

    @property
    def sheds_partials(self) -> bool:
        """Whether to skip partial transcripts and prefill, because a turn or audio was late."""
        return self._is_recent(max(self._turn_waited_at, self._audio_waited_at))

    @property
    def sheds_speculation(self) -> bool:
        """Whether to skip speculative replies, because audio was late."""
        return self._is_recent(self._audio_waited_at)

    @contextmanager
    def of_a_call(self) -> Iterator[None]:
        """Count a call as live while the block runs."""
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1

    def note_wait(self, seconds: float, *, for_audio: bool) -> None:
        """Record how long a finished turn, or audio that is due, queued for a lane."""
        now = asyncio.get_running_loop().time()
        if for_audio and seconds > SLOW_AUDIO_SECONDS:
            self._audio_waited_at = now
        elif seconds > SLOW_TURN_SECONDS:
            self._turn_waited_at = now

    async def watch_the_loop(self) -> None:
        """Measure the event loop's lag until cancelled. Repeated lag counts as late audio."""
        clock, slow = asyncio.get_running_loop().time, deque[bool](maxlen=OF_TICKS)
        while True:
            due = clock() + (pause := TICK_SECONDS if self._calls > 1 else 1.0)
            await asyncio.sleep(pause)
            slow.append(clock() - due > SLOW_TICK_SECONDS)
            if slow[-1] and sum(slow) >= SLOW_TICKS:
                self._audio_waited_at = clock()

    def _is_recent(self, moment: float) -> bool:
        return self._calls > 1 and asyncio.get_running_loop().time() - moment < LASTS_SECONDS

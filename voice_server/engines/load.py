"""Tells when there is more work than the cores can do in time, so that what is optional goes first."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

LASTS_SECONDS = 3.0
SLOW_TURN_SECONDS = 0.3  # that a finished turn queued for a model
SLOW_AUDIO_SECONDS = 0.2  # that audio which is due did
TICK_SECONDS, SLOW_TICK_SECONDS = 0.05, 0.012  # a frame is late at 40 ms
SLOW_TICKS, OF_TICKS = 4, 20


class LoadMonitor:
    """One call alone is never made to give anything up: there is nobody to give way to."""

    def __init__(self) -> None:
        self._calls = 0
        self._turn_waited_at = self._audio_waited_at = -math.inf

    @property
    def sheds_partials(self) -> bool:
        return self._is_recent(max(self._turn_waited_at, self._audio_waited_at))

    @property
    def sheds_speculation(self) -> bool:
        return self._is_recent(self._audio_waited_at)

    @contextmanager
    def of_a_call(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1

    def note_wait(self, seconds: float, *, for_audio: bool) -> None:
        now = asyncio.get_running_loop().time()
        if for_audio and seconds > SLOW_AUDIO_SECONDS:
            self._audio_waited_at = now
        elif seconds > SLOW_TURN_SECONDS:
            self._turn_waited_at = now

    async def watch_the_loop(self) -> None:
        clock, slow = asyncio.get_running_loop().time, deque[bool](maxlen=OF_TICKS)
        while True:
            due = clock() + (pause := TICK_SECONDS if self._calls > 1 else 1.0)
            await asyncio.sleep(pause)
            slow.append(clock() - due > SLOW_TICK_SECONDS)
            if slow[-1] and sum(slow) >= SLOW_TICKS:
                self._audio_waited_at = clock()

    def _is_recent(self, moment: float) -> bool:
        return self._calls > 1 and asyncio.get_running_loop().time() - moment < LASTS_SECONDS

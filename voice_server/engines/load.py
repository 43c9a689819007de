"""Detects when there is more work than the cores can do in time.

Optional work is dropped at the first sign. Further calls are refused only if the waits are long and go on.
"""

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

LASTS_SECONDS = 3.0
SLOW_TURN_SECONDS = 0.3  # that a finished turn queued for a model
SLOW_AUDIO_SECONDS = 0.2  # that audio which is due queued for one
TICK_SECONDS, SLOW_TICK_SECONDS = 0.05, 0.012  # a frame is late at 40 ms
SLOW_TICKS, OF_TICKS = 4, 20
OVERLONG_TURN_SECONDS = 0.6  # a wait that about doubles a gap
LATE_FRAME_SECONDS = 0.04
OVERLOADED_SECONDS, OF_SECONDS = 5, 20  # separate seconds that had such a wait, of the latest


@dataclass(frozen=True)
class Overload:
    """Waits past the bound, and the number of live calls at which they came."""

    calls: int
    cause: str


class LoadMonitor:
    """A watch on the waits for models and for the event loop, which says what work to shed.

    Nothing is shed while there is only one call, since no other would gain.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._turn_waited_at = self._audio_waited_at = -math.inf
        self._overloads: dict[int, Overload] = {}  # by the second of the clock

    @property
    def calls(self) -> int:
        return self._calls

    @property
    def sheds_partials(self) -> bool:
        """Whether to skip partial transcripts and prefill, because a turn or audio was late."""
        return self._is_recent(max(self._turn_waited_at, self._audio_waited_at))

    @property
    def sheds_speculation(self) -> bool:
        """Whether to skip speculative replies, because audio was late."""
        return self._is_recent(self._audio_waited_at)

    @property
    def overload(self) -> Overload | None:
        """The fewest calls at which waits have kept passing the bound of late, or None if they have not."""
        recent = sorted(self._recent_overloads().values(), key=lambda each: each.calls)
        return recent[OVERLOADED_SECONDS - 1] if len(recent) >= OVERLOADED_SECONDS else None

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
        if seconds > (SLOW_AUDIO_SECONDS if for_audio else OVERLONG_TURN_SECONDS):
            self._note_overload("its calls keep waiting for the models")

    async def watch_the_loop(self) -> None:
        """Measure the event loop's lag until cancelled. Repeated lag counts as late audio."""
        clock, slow = asyncio.get_running_loop().time, deque[bool](maxlen=OF_TICKS)
        while True:
            due = clock() + (pause := TICK_SECONDS if self._calls > 1 else 1.0)
            await asyncio.sleep(pause)
            slow.append(clock() - due > SLOW_TICK_SECONDS)
            if slow[-1] and sum(slow) >= SLOW_TICKS:
                self._audio_waited_at = clock()
                if clock() - due > LATE_FRAME_SECONDS:
                    self._note_overload("its calls' audio is running late")

    def _note_overload(self, cause: str) -> None:
        if self._calls > 1:
            second = int(asyncio.get_running_loop().time())
            self._overloads = self._recent_overloads() | {second: Overload(self._calls, cause)}

    def _recent_overloads(self) -> dict[int, Overload]:
        oldest = asyncio.get_running_loop().time() - OF_SECONDS
        return {second: each for second, each in self._overloads.items() if second > oldest}

    def _is_recent(self, moment: float) -> bool:
        return self._calls > 1 and asyncio.get_running_loop().time() - moment < LASTS_SECONDS

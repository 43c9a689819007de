"""Keeps the reader of a provider's stream from holding the event loop."""

import asyncio
import math

STEP_SECONDS = 0.008  # so 125 steps a second, which is more than a real stream keeps up
STEP_BYTES = 4096  # of a stream that is not parsed yet
BURST_SECONDS = 1.0  # of steps that may be taken at once


class ReadPace:
    """Gives the loop a turn after each `step` units of a stream, and slows a stream that floods.

    Data that has already arrived is read without a wait, so neither another task nor a deadline would run.
    """

    def __init__(self, step: float) -> None:
        self._step, self._taken, self._free_at = step, 0.0, -math.inf

    async def take(self, amount: float) -> None:
        self._taken += amount
        if self._taken >= self._step:
            now, steps, self._taken = asyncio.get_running_loop().time(), self._taken / self._step, 0.0
            self._free_at = max(self._free_at, now - BURST_SECONDS) + steps * STEP_SECONDS
            await asyncio.sleep(max(self._free_at - now, 0))

"""A rate limit on the event loop's clock, so that it also holds under the virtual one."""

import asyncio


class TokenBucket:
    """A token bucket, which holds `burst` and refills at `per_second`."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst, self._left = per_second, burst, burst
        self._clock = asyncio.get_running_loop().time
        self._at = self._clock()

    def spend(self, cost: float = 1) -> bool:
        """Take `cost` from the bucket if it holds that much, and return whether it did."""
        now = self._clock()
        self._left, self._at = min(self._left + (now - self._at) * self._per_second, self._burst), now
        if affordable := cost <= self._left:
            self._left -= cost
        return affordable

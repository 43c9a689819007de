"""Draws one seed's faults, and counts them."""

import asyncio
import random
from collections import Counter

from voice_server.telemetry.logs import current_call

HANG_SECONDS = 3600


class Injected(Exception):
    """The failure of an engine, a tool or a hook."""


class Faults:
    """Each seed gives each part a rate of its own, often none: a call in which all fails does not get far."""

    def __init__(self, seed):
        self.seed, self.counts = seed, Counter()
        self.spared = set()  # the ids of the healthy calls
        self.are_over = False
        self._streams = {}

    def stream(self, name):
        """Return the random numbers of one part, which no other part's draws can shift."""
        if name not in self._streams:
            self._streams[name] = random.Random(f"{self.seed} {name}")
        return self._streams[name]

    def draw(self, part, kinds, rates=(0, 0, 0.05, 0.25)):
        """Return the kind of fault that strikes this use of a part, or None."""
        if self.are_over or current_call.get() in self.spared:
            return None
        if part not in self._streams:
            self.stream(part).rate = self.stream(part).choice(rates)
        if (chance := self.stream(part)).random() >= chance.rate:
            return None
        self.counts[f"{part} {(kind := chance.choice(kinds))}"] += 1
        return kind

    async def work(self, part, seconds, **options):
        """Take about `seconds`, unless a fault strikes."""
        chance = self.stream(f"{part} time")
        match self.draw(
            part, ("raises", "raises", "is late", "is late", "is slow to stop", "hangs"), **options
        ):
            case "raises":
                await asyncio.sleep(chance.uniform(0, seconds))
                raise Injected(f"The {part} failed.")
            case "is late":
                await asyncio.sleep(seconds + chance.uniform(0.2, 3))
            case "is slow to stop":  # so it ends after the request that has replaced it
                try:
                    await asyncio.sleep(seconds + chance.uniform(0.2, 2))
                except asyncio.CancelledError:
                    await asyncio.sleep(chance.uniform(0.1, 0.9))
                    raise
            case "hangs":
                await asyncio.sleep(HANG_SECONDS)
            case _ if seconds:
                await asyncio.sleep(seconds * chance.uniform(0.5, 1.5))

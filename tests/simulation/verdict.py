"""Judges a seed's run, and counts what it has exercised."""

import hashlib
from collections import Counter
from dataclasses import dataclass

from .call_checks import CALL_CHECKS
from .server_checks import SERVER_CHECKS
from .world import simulate

COUNTED = {
    "call_started": lambda event: f"calls on {event.pipeline}",
    "turn_ended": lambda event: f"turns by {event.source}",
    "turn_reopened": lambda event: "turns reopened",
    "floor": lambda event: event.reason == "interruption" and "interruptions judged by their words",
    "reply_ended": lambda event: "replies cut short" if event.cut else "replies heard whole",
    "error": lambda event: "failures reported",
    "keys_pressed": lambda event: "key presses",
    "outside_event": lambda event: "outside events",
    "approval_closed": lambda event: f"questions for consent closed as {event.consent}",
}


@dataclass
class Verdict:
    seed: int
    broken: list[str]
    faults: Counter
    exercised: Counter
    digest: str  # of every journal and the store, to show that a replay is exact

    def __str__(self):
        replay = f"Replay it: python -m tests.simulation --replay {self.seed}"
        return "\n  ".join([f"Seed {self.seed} breaks an invariant. {replay}", *dict.fromkeys(self.broken)])


def broken_in(world):
    broken = [
        f"{check.__name__}: in the call {caller.call.id[:6]}, {how}"
        for caller in world.callers
        for check in CALL_CHECKS
        for how in check(caller)
    ]
    checks = SERVER_CHECKS if "events" in world.tables else SERVER_CHECKS[:1]  # the log says what stopped it
    return broken + [f"{check.__name__}: {how}" for check in checks for how in check(world)]


def verdict_on(world):
    events = [event for caller in world.callers for event in caller.journal]
    exercised = Counter(
        filter(None, (COUNTED[event.type](event) for event in events if event.type in COUNTED))
    )
    exercised.update({"calls": len(world.callers), f"calls with {world.models} models": len(world.callers)})
    exercised.update({"tasks posted": len(world.posted), "restarts": len(world.stops)})
    exercised["seconds of calls"] = round(sum(caller.journal[-1].at for caller in world.callers))
    exercised.update(f"tasks {row['status']}" for row in world.tables.get("tasks", ()))
    exercised.update(
        f"runs of {row['tool']}" for row in world.tables.get("actions", ()) if row["outcome"] == "done"
    )
    digest = hashlib.sha256(repr([events, world.tables, world.shop.effects]).encode()).hexdigest()[:16]
    return Verdict(world.seed, broken_in(world), world.faults.counts, exercised, digest)


def judge(seed):
    return verdict_on(simulate(seed))

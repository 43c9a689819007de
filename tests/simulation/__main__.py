"""Runs simulated calls with faults, or replays one seed: `python -m tests.simulation --help`."""

import argparse
import math
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from .repeatable import EPOCH
from .verdict import judge, verdict_on
from .world import CALLS, simulate

UNSHOWN = ("levels", "loop_lag", "span", "policy", "timer_fired", "words_heard")


def run(seeds, processes):
    faults, exercised, failed = Counter(), Counter(), 0
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        for verdict in pool.map(judge, seeds):
            faults += verdict.faults
            exercised += verdict.exercised
            if verdict.broken:
                failed += 1
                print(verdict, flush=True)
    for title, counts in (("Faults", faults), ("Exercised", exercised)):
        print(f"\n{title}", *(f"{count:9,} {name}" for name, count in sorted(counts.items())), sep="\n")
    print(
        f"\n{exercised['calls']:,} calls, {faults.total():,} faults: {failed} of {len(seeds):,} seeds failed."
    )
    return failed


def replay(seed):
    """Print the calls' events, the log and the tools' effects in order of time, and then the verdict."""
    world = simulate(seed)
    lines = [(record.created - EPOCH, "log", record.getMessage()) for record in world.log]
    lines += [(effect.at, "tool", str(effect)) for effect in world.shop.effects]
    lines += [(at, "server", "It has stopped.") for at, _ in world.stops]
    for caller in world.callers:
        shown = (event for event in caller.journal if event.type not in UNSHOWN)
        lines += [(caller.began + event.at, caller.call.id[:6], event.to_json()) for event in shown]
    for at, source, text in sorted(lines, key=lambda line: line[0]):
        print(f"{at:8.3f} {source:6} {text}")
    verdict = verdict_on(world)
    print(f"\nModels: {world.models}, {world.arrangement}. Faults: {dict(verdict.faults)}")
    print(f"Digest: {verdict.digest}", verdict if verdict.broken else "No invariant is broken.", sep="\n")
    return verdict.broken


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, help=f"how many; each seed has {CALLS}")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--replay", type=int, metavar="SEED", help="run this one, and print its journals")
    given = parser.parse_args()
    seeds = range(given.seed, given.seed + math.ceil(given.calls / CALLS))
    sys.exit(bool(run(seeds, given.processes) if given.replay is None else replay(given.replay)))

"""python -m benchmarks.operations.scaling [turns] [stored] [tools]: CPU time and memory at 1x and 10x.

Ten times the turns is ten times the job, and so are ten times the tools, which each request carries. Work
beside ten times the stored calls is the same job. Memory is the most that Python holds beyond the start.
Each prompt holds the call so far until the context is full, so the last column shows how many times as many
messages the chat model was sent.
"""

import argparse
import gc
import time
import tracemalloc
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.operations.scaling.calls import Way, talk
from benchmarks.operations.scaling.stored_calls import StoredCalls, stored_calls
from voice_server.testing.clock import run

Meter = AbstractContextManager[None]
TURNS, STORED_CALLS, TOOLS = 100, 5000, 20
TURNS_WITH_TOOLS, REPEATS = 20, 20


@dataclass(frozen=True)
class Job:
    name: str
    usual_size: int
    run: Callable[[int, Meter], Coroutine[Any, Any, int | None]]  # may count the messages sent


async def _turns(way: Way, tools: int, spoken: bool, turns: int, meter: Meter) -> int | None:
    async with talk(way, tools, spoken=spoken) as call:
        await call.take_turns(1)
        with meter:
            await call.take_turns(turns)
    return call.model.messages_read if call.model and way == "capable" else None


async def _tools(way: Way, tools: int, meter: Meter) -> None:
    async with talk(way, tools, context=32_000) as call:
        with meter:
            await call.take_turns(TURNS_WITH_TOOLS)


async def _stored(
    work: Callable[[StoredCalls], Awaitable[None]], times: int, calls: int, meter: Meter
) -> None:
    async with stored_calls(calls) as server:
        await work(server)
        with meter:
            for _ in range(times):
                await work(server)


JOBS = {
    "turns": [
        Job("spoken turns, small", TURNS, partial(_turns, "small", 0, True)),
        Job("spoken turns, capable", TURNS, partial(_turns, "capable", 0, True)),
        Job("typed turns with a tool, small", TURNS, partial(_turns, "small", 2, False)),
        Job("typed turns with a tool, capable", TURNS, partial(_turns, "capable", 2, False)),
    ],
    "stored": [
        Job("stored calls: listing", STORED_CALLS, partial(_stored, StoredCalls.list_calls, REPEATS)),
        Job("stored calls: reading one", STORED_CALLS, partial(_stored, StoredCalls.read_call, REPEATS)),
        Job("stored calls: placing one", STORED_CALLS, partial(_stored, StoredCalls.place_call, REPEATS)),
        Job("stored calls: periodic queries", STORED_CALLS, partial(_stored, StoredCalls.stay_idle, 1)),
    ],
    "tools": [
        Job("tools, small", TOOLS, partial(_tools, "small")),
        Job("tools, capable", TOOLS, partial(_tools, "capable")),
    ],
}


@contextmanager
def _cpu_seconds(figures: list[float]) -> Iterator[None]:
    began = time.process_time()
    yield
    figures.append(time.process_time() - began)


@contextmanager
def _megabytes(figures: list[float]) -> Iterator[None]:
    tracemalloc.start()
    try:
        yield
        figures.append(tracemalloc.get_traced_memory()[1] / 2**20)
    finally:
        tracemalloc.stop()


def _columns(job: Job, meter: Callable[[list[float]], Meter]) -> tuple[str, str]:
    """Return the meter's figures at both sizes with their ratio, and the ratio of the messages sent."""
    figures, messages = list[float](), list[int | None]()
    for size in (job.usual_size, 10 * job.usual_size):
        gc.collect()
        messages.append(run(job.run(size, meter(figures))))
    (usual, tenfold), (few, many) = figures, messages
    return f"{usual:.2f} | {tenfold:.2f} | {tenfold / usual:.1f}", f"{many / few:.0f}" if few and many else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help=", ".join(JOBS))
    if unknown := set(subjects := parser.parse_args().subjects or JOBS) - JOBS.keys():
        parser.error(f"there is no {unknown.pop()}")
    print(
        "| | 1x | CPU s at 1x | at 10x | ratio | MB at 1x | at 10x | ratio | messages |\n" + "|---" * 9 + "|"
    )
    for job in (job for subject in subjects for job in JOBS[subject]):
        # Tracing memory is slow, so time is taken in runs of its own.
        (seconds, messages), (memory, _) = _columns(job, _cpu_seconds), _columns(job, _megabytes)
        print(f"| {job.name} | {job.usual_size:,} | {seconds} | {memory} | {messages} |", flush=True)


if __name__ == "__main__":
    main()

"""Names the processor, and divides its cores between a server and its callers."""

import os
import platform
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def processor_name() -> str:
    with suppress(OSError):
        if found := re.search(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def divided_cores() -> tuple[list[int], list[int]]:
    """Return one core for a server and the others for its callers, or none where they cannot be divided."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return (cores[:1], cores[1:]) if len(cores) > 1 else ([], [])


@contextmanager
def pinned(cores: Collection[int]) -> Iterator[None]:
    """Keep this thread on `cores`, if any, within the block. What it starts meanwhile stays on them."""
    if not cores:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)

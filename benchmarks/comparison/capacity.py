"""Finds the most calls at once that a server serves on the stand-ins, with under 0.1% late frames.

As a command it serves the stand-ins, waits for you to start a server that uses them, and measures that.
"""

import argparse
import asyncio
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from voice_server.errors import VoiceServerError

from ..latency.calls import warm_up
from ..latency.clips import Clip, Speech
from ..latency.corpus import Corpus
from .load import Load, measure_load
from .processor import divided_cores, pinned
from .stand_ins import StandIns, stand_ins

FIRST_CALLS, MOST_CALLS = 8, 512
START_SECONDS = 120
PRECISION = 1 / 8  # of the answer


def most_served(measure: Callable[[int], Load], first: int = FIRST_CALLS) -> Load | None:
    """Double the calls until they are not served, then bisect. Return the largest load that was served."""
    best, served, too_many, calls = None, 0, None, first
    while served < MOST_CALLS and (too_many is None or too_many - served > max(PRECISION * served, 1)):
        if (load := measure(calls)).is_served:
            best, served = load, calls
        else:
            too_many = calls
        calls = min(2 * calls, MOST_CALLS) if too_many is None else (served + too_many) // 2
    return best


def try_calls(url: str, pid: int | None, calls: int, clip: Clip, models: StandIns) -> Load:
    wait_until_warm(url, clip, models)
    print(load := asyncio.run(measure_load(url, pid, calls, clip, models)), file=sys.stderr, flush=True)
    return load


def wait_until_warm(url: str, clip: Clip, models: StandIns) -> None:
    """Call until a turn reaches the scripted model. A server may be starting, or still be overloaded."""
    deadline = time.monotonic() + START_SECONDS
    while not asyncio.run(warm_up(models.target(url), Speech({}, {}, clip, clip, []))):
        if time.monotonic() > deadline:
            raise VoiceServerError(
                f"No call to {url} reached the scripted model in {START_SECONDS} s. Is the server running, "
                f"with its chat model at {models.chat_url} and its recogniser at {models.recogniser_url}?"
            )
        time.sleep(2)


def process_at(port: int) -> int | None:
    """Return the id of the process that listens on a TCP port, if the system shows it."""
    with suppress(psutil.AccessDenied):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port:
                return each.pid
    return None


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.comparison.capacity", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with a manifest.jsonl")
    parser.add_argument("url", help="the server's SDP route, as http://127.0.0.1:8000/calls")
    parser.add_argument("--calls", type=int, nargs="+", help="measure these numbers, and do not search")
    parser.add_argument(
        "--ports",
        type=int,
        nargs=3,
        default=(8099, 8098, 8097),
        metavar=("CHAT", "RECOGNISER", "SYNTHESISER"),
    )
    options = parser.parse_args()
    if not (found := re.fullmatch(r"http://(?:127\.0\.0\.1|localhost):([0-9]{1,5})/\S*", options.url)):
        parser.error("the URL must be on this machine, as the stand-ins are: http://127.0.0.1:PORT/PATH")
    if min(options.calls or [1]) < 1:
        parser.error("--calls must be at least 1")
    if not all(0 < port < 2**16 for port in options.ports):
        parser.error("--ports must be from 1 to 65535")
    clip = Corpus(options.corpus, transcribed=True).opener()
    with pinned(divided_cores()[1]), stand_ins(options.ports) as models:
        print(f"The stand-ins are ready. Waiting for {options.url}.", file=sys.stderr, flush=True)
        wait_until_warm(options.url, clip, models)
        pid = process_at(int(found[1]))

        def measure(calls: int) -> Load:
            return try_calls(options.url, pid, calls, clip, models)

        if options.calls:
            for calls in options.calls:
                measure(calls)
        else:
            print(f"The most that were served: {most_served(measure) or 'none'}")


if __name__ == "__main__":
    try:
        main()
    except VoiceServerError as error:
        sys.exit(str(error))

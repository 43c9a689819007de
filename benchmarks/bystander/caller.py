"""python -m benchmarks.bystander.caller URL: holds a call until its input closes, and says how it went."""

import asyncio
import gc
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from urllib.parse import quote

import numpy as np

from benchmarks.operations.instant_server import babble
from voice_server.audio.frames import FRAME_SECONDS, Samples
from voice_server.transports.webrtc.dialler import Line, dial

BYSTANDERS_NUMBER = "+15550100"
TURN_EVERY_SECONDS = 5
EDGE_FRAMES = 25  # at each end of the call, among which one is taken to have come on time


@dataclass(frozen=True)
class Hearing:
    """What the bystander got."""

    frames: int
    lost: int
    worst_hole_ms: float  # between two packets, which is 20 ms at best
    turns: int
    answered: int


def hearing_of(arrivals: list[float], turns: int, answered: int) -> Hearing:
    """Count as lost the frames by which the packets that came have fallen behind the clock."""
    lag = np.array(arrivals) - FRAME_SECONDS * np.arange(len(arrivals))
    lost = round((lag[-EDGE_FRAMES:].min() - lag[:EDGE_FRAMES].min()) / FRAME_SECONDS)
    return Hearing(
        len(arrivals), max(lost, 0), round(1000 * float(np.diff(arrivals).max()), 1), turns, answered
    )


class _TimedLine(Line):
    def __init__(self) -> None:
        super().__init__()
        self.arrivals: list[float] = []

    def carry(self, deliver: Callable[[], object], *, outward: bool) -> None:
        self.arrivals.append(time.perf_counter())
        deliver()

    def receive(self, samples: Samples) -> None:
        return


async def main(url: str) -> None:
    speech, turns = babble(0.8), 0
    target = f"{url}/calls?to={quote(BYSTANDERS_NUMBER)}"
    async with dial(target, line=(line := _TimedLine()), media_address="127.0.0.1"):
        gc.disable()  # this process's own pauses would count as the server's
        await asyncio.sleep(1)
        line.arrivals.clear()
        await asyncio.sleep(EDGE_FRAMES * FRAME_SECONDS)
        print("connected", flush=True)
        closed = asyncio.ensure_future(asyncio.to_thread(sys.stdin.read))
        while not closed.done():
            line.say(speech)
            turns += 1
            await asyncio.sleep(TURN_EVERY_SECONDS)
        answered = sum(event["type"] == "turn_timing" for event in line.events)
        arrivals = list(line.arrivals)
        if (now := time.perf_counter()) - arrivals[-1] > 2 * FRAME_SECONDS:  # the call has dropped
            arrivals.append(now)
    print(json.dumps(asdict(hearing_of(arrivals, turns, answered))))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

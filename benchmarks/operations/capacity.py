"""python -m benchmarks.operations.capacity [CALLS ...]: late frames, memory and CPU, with instant models.

The callers run on the same machine, and each speaks for 2 s in every 7.
"""

import asyncio
import sys
import time
from contextlib import AsyncExitStack

from benchmarks.latency.measured_line import MeasuredLine
from voice_server.audio.frames import FRAME_SECONDS
from voice_server.transports.webrtc.dialler import dial

from .instant_server import babble, instant_server

SECONDS, TURN_EVERY_SECONDS = 42, 7


async def measure(calls: int) -> str:
    speech = babble(2)

    async def talk(ear: MeasuredLine, delay: float) -> None:
        await asyncio.sleep(delay)
        while True:
            ear.say(speech)
            await asyncio.sleep(TURN_EVERY_SECONDS)

    async with instant_server() as server, AsyncExitStack() as stack:
        idle, ears = await server.counts(), [MeasuredLine(seed=number) for number in range(calls)]
        for ear in ears:
            await stack.enter_async_context(dial(server.url, line=ear))
        talking = [
            asyncio.create_task(talk(ear, TURN_EVERY_SECONDS * n / calls)) for n, ear in enumerate(ears)
        ]
        await asyncio.sleep(3)
        before, used, began = await server.counts(), sum(server.process.cpu_times()[:2]), time.perf_counter()
        for ear in ears:
            ear.levels.clear()
        await asyncio.sleep(SECONDS)
        at_the_ear = sum(ear.late_frames() for ear in ears) / sum(len(ear.levels) for ear in ears)
        after, seconds = await server.counts(), time.perf_counter() - began
        cores = (sum(server.process.cpu_times()[:2]) - used) / seconds
        for task in talking:
            task.cancel()
    late = (after["late frames"] - before["late frames"]) / (calls * seconds / FRAME_SECONDS)
    memory = (after["memory MB"] - idle["memory MB"]) / calls
    replies = sum(event["type"] == "turn_timing" for ear in ears for event in ear.events)
    return (
        f"{calls} calls, {replies} replies: {late:.3%} of frames left late, {at_the_ear:.3%} arrived late. "
        f"Each call: {cores / calls:.1%} of a core, {memory:.1f} MB "
        f"over {idle['memory MB']:.0f} MB."
    )


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["2", "20"]):
        print(asyncio.run(measure(count)), flush=True)

"""python -m benchmarks.operations.endurance [MINUTES]: one long call.

The speech models are real, and the chat model is scripted.
The same ten turns come round again and again, so the first ten and the last ten can be compared.
"""

import asyncio
import sys
import time
from itertools import cycle
from pathlib import Path
from statistics import median

import psutil

from benchmarks.latency import script
from benchmarks.latency.clips import synthesised
from benchmarks.latency.measured_line import MeasuredLine, sleep_until
from benchmarks.latency.servers import Server, scripted_model, served
from voice_server.audio.frames import FRAME_SECONDS
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import dial

HELLO = Path(__file__).parents[2] / "examples/hello.py"
TURN_EVERY_SECONDS = 9


async def converse(server: Server, minutes: float) -> None:
    clips, process = await synthesised(script.TURNS, Settings()), psutil.Process(server.pid)
    gaps: list[float] = []
    surplus: list[float] = []  # of the gap at the ear over the server's own, which grows if a clock drifts
    frames = unanswered = 0
    print("minute  turns  gap p50 ms  ear less server ms  memory MB  frames ahead of the clock")
    async with dial(server.url, line=(ear := MeasuredLine()), media_address="127.0.0.1"):
        await asyncio.sleep(1)
        began = ear.levels[0][0]
        for turn, clip in enumerate(cycle(clips.values()), 1):
            finished = (started := ear.say(clip.audio)) + clip.end
            answered = await ear.first_sound(finished, started + TURN_EVERY_SECONDS)
            await sleep_until(started + TURN_EVERY_SECONDS)
            timings = [event["gap_ms"] for event in ear.events if event["type"] == "turn_timing"]
            if answered and timings:
                gaps.append(1000 * (answered - finished))
                surplus.append(gaps[-1] - timings[-1])
            else:
                unanswered += 1
            frames += len(ear.levels)
            ahead = frames - 1 - (ear.levels[-1][0] - began) / FRAME_SECONDS
            ear.levels.clear()
            ear.events.clear()
            if turn % len(clips) == 0:
                minute, memory = (time.perf_counter() - began) / 60, process.memory_info().rss / 2**20
                middles = (median(each[-len(clips) :]) for each in (gaps, surplus))
                print(
                    "{:6.1f}{:7}{:12.0f}{:20.0f}{:11.0f}{:27.1f}".format(
                        minute, turn, *middles, memory, ahead
                    ),
                    flush=True,
                )
                if minute >= minutes:
                    break
    ratio = median(gaps[-len(clips) :]) / median(gaps[: len(clips)])
    print(f"The last turns' gap is {ratio:.2f} of the first's. {unanswered} went unanswered.")


if __name__ == "__main__":
    with scripted_model(0) as url, served(HELLO, [f"--llm-url={url}", "--media-address=127.0.0.1"]) as ours:
        asyncio.run(converse(ours, float(next(iter(sys.argv[1:]), 60))))

"""python -m benchmarks.audio_models.overhead [TURNS]: what omni and native add to their upstream's own gap.

The upstream is a second server. It is called directly over its own WebSocket, and then through a first server
over WebRTC, with the same synthesised turns. On real speech models it competes with the first for the cores,
as a remote one would not, so it is also run on instant ones.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.latency import script
from benchmarks.latency.clips import Clip, synthesised
from benchmarks.latency.measured_line import MeasuredLine
from benchmarks.latency.servers import scripted_model, served
from benchmarks.operations.instant_server import instant_server
from benchmarks.transports.callers import by_socket
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import dial

HELLO = Path(__file__).parents[2] / "examples/hello.py"
Way = Callable[[MeasuredLine], AbstractAsyncContextManager[object]]


async def gap_ms(way: Way, clip: Clip) -> float:
    async with way(ear := MeasuredLine()):
        await asyncio.sleep(0.7)
        finished = ear.say(clip.audio) + clip.end
        answered = await ear.first_sound(finished, finished + 10)
    if errors := [event["message"] for event in ear.events if event.get("source") == "audio model"]:
        raise SystemExit(f"The upstream failed, so the fallback would be timed: {errors[0]}")
    return 1000 * (answered - finished) if answered else float("inf")


async def compare(upstream: str, front: str, turns: int) -> None:
    clips = list((await synthesised(script.TURNS[:turns], Settings())).values())
    for pipeline in ("omni", "native"):
        direct = partial(by_socket, upstream, live=pipeline == "native")
        through = partial(lambda name, ear: dial(front, pipeline=name, line=ear), pipeline)
        pairs = [(await gap_ms(direct, clip), await gap_ms(through, clip)) for clip in clips]
        own, ours = (median(each) for each in zip(*pairs, strict=True))
        added = median(after - before for before, after in pairs)
        print(
            f"{pipeline}: {ours:.0f} ms, the upstream alone {own:.0f} ms. Median difference {added:+.0f} ms.",
            flush=True,
        )


async def main(turns: int) -> None:
    with scripted_model(0) as model:
        flags = [f"--llm-url={model}", "--media-address=127.0.0.1"]

        async def through(name: str, upstream: str) -> None:
            print(f"The upstream on {name} models:")
            with served(HELLO, [*flags, f"--audio-model-url={upstream}/v1"]) as near:
                await compare(upstream, near.url, turns)

        async with instant_server() as instant:
            await through("instant", instant.url.rstrip("/"))
        with served(HELLO, flags) as far:
            await through("real", far.url)


if __name__ == "__main__":
    asyncio.run(main(int(next(iter(sys.argv[1:]), 10))))

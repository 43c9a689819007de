"""python -m benchmarks.computer.spoken [FLAGS]: one real call, with every model embedded.

The caller chats, starts a booking, asks the same things meanwhile, corrects the day, and consents.
"""

import asyncio
import os
import sys
from pathlib import Path
from statistics import median

from voice_server.cli.printing import describe
from voice_server.transports.webrtc.dialler import dial

from ..latency.servers import served
from ..tasks.bench import is_idle, of_type, take_turn, until, voiced
from .made_up import FERRY
from .sites import serving

VOICE = "en_US-john-medium"
SIDE_QUESTIONS = ("What time does the shop close?", "How are you today?", "Are you a robot?")
REQUEST, CORRECTION, YES = (
    "Find the cheapest ferry on Friday and book it.",
    "No wait, make it Saturday.",
    "Yes, please.",
)


async def main() -> None:
    clips = await voiced([(text, VOICE) for text in (*SIDE_QUESTIONS, REQUEST, CORRECTION, YES)])
    with (
        serving(FERRY) as site,
        served(
            Path(__file__).with_name("agent.py"),
            ["--media-address=127.0.0.1", *sys.argv[1:]],
            os.environ | {"FERRY_URL": site.url},
        ) as server,
    ):
        async with dial(server.url) as line:

            async def gap_of(text: str) -> float:
                await until(lambda: is_idle(line), 30)
                finished = await take_turn(line, clips[text, VOICE])
                return 1000 * (line.audible(finished)[0] - finished)

            await asyncio.sleep(1)
            idle = [await gap_of(text) for text in SIDE_QUESTIONS * 2]
            busy = [await gap_of(text) for text in (REQUEST, *SIDE_QUESTIONS, CORRECTION)]
            await until(
                lambda: any("Saturday" in e["question"] for e in of_type(line, "approval_requested")), 120
            )
            await asyncio.sleep(2)
            busy.append(await gap_of(YES))
            await until(lambda: of_type(line, "task")[-1]["status"] != "working", 60)
            await asyncio.sleep(2)
            await until(lambda: is_idle(line), 30)
    print(
        *filter(None, (describe(event) for event in line.events if event["type"] != "turn_timing")), sep="\n"
    )
    print(f"The site got {site.posts}.")
    quiet, working = median(idle), median(busy)
    print(
        f"Gap p50: {quiet:.0f} ms idle, and {working:.0f} ms at work, which is {working / quiet:.2f} of it."
    )


if __name__ == "__main__":
    asyncio.run(main())

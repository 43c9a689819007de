"""Compares the gap with the reasoner busy and idle. Usage: python -m benchmarks.tasks.gap [FLAGS]"""

import asyncio
import json
import statistics
import sys
from itertools import pairwise

import httpx2

from voice_server.transports.webrtc.dialler import dial

from .bench import VOICES, hear_greeting, of_type, resident_gb, served_with_database, take_turn, voiced

TURNS = ("What time do you close?", "How are you today?", "Where is the shop?", "Are you a robot?")
ROUNDS = 6  # of one idle call and one busy call, so that drift in the machine hits both alike
LATE_SECONDS = 0.06
WORK = "Is a {} in stock, and what does it cost?"


async def keep_thinking(url: str) -> None:
    """Run two tasks at a time, with a tool that takes no time, so that the reasoner never rests."""

    async def one_after_another(product: str) -> None:
        while True:
            task = (await http.post("/tasks", json={"text": WORK.format(product)})).headers["location"]
            try:
                while (await http.get(task)).json()["status"] == "working":
                    await asyncio.sleep(0.5)
            finally:
                await http.delete(task)

    async with httpx2.AsyncClient(base_url=url, trust_env=False) as http, asyncio.TaskGroup() as group:
        for product in ("helmet", "pump"):
            group.create_task(one_after_another(product))


async def main() -> None:
    clips = await voiced([(text, voice) for text in TURNS for voice in VOICES])
    gaps: dict[str, list[float]] = {"idle": [], "thinking": []}
    late, frames = dict.fromkeys(gaps, 0), dict.fromkeys(gaps, 0)
    with served_with_database("shop", sys.argv[1:]) as (server, _):
        for voice in (VOICES * ROUNDS)[:ROUNDS]:
            for state in gaps:
                load = asyncio.create_task(
                    keep_thinking(server.url) if state == "thinking" else asyncio.sleep(0)
                )
                async with dial(server.url) as line:
                    await hear_greeting(line)
                    for text in TURNS:
                        await asyncio.sleep(0.5)
                        finished = await take_turn(line, clips[text, voice])
                        if of_type(line, "routed")[-1]["route"] == "chat":  # not a fixed acknowledgement
                            gaps[state].append(1000 * (line.audible(finished)[0] - finished))
                load.cancel()
                await asyncio.wait([load])
                late[state] += sum(b.at - a.at > LATE_SECONDS for a, b in pairwise(line.heard))
                frames[state] += len(line.heard)
        memory = resident_gb(server)
    medians = {state: round(statistics.median(values)) for state, values in gaps.items()}
    figures = {
        "gap_p50_ms": medians,
        "ratio": round(medians["thinking"] / medians["idle"], 2),
        "turns": {state: len(values) for state, values in gaps.items()},
        "late_frames": late,
        "frames": frames,
        "resident_gb": round(memory, 2),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main())

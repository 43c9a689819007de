"""Speaks the requests over WebRTC. Usage: python -m benchmarks.tasks.spoken [--half H] [SERVER FLAGS]"""

import argparse
import asyncio
import json
import re
import sqlite3
import statistics
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from voice_server.cli.call import expects_more
from voice_server.cli.printing import describe
from voice_server.transports.webrtc.dialler import Line, dial

from ..latency.clips import Clip
from .bench import (
    VOICES,
    hear_greeting,
    is_idle,
    of_type,
    resident_gb,
    served_with_database,
    take_turn,
    until,
    voiced,
)
from .requests import HELD_OUT, TUNING, Request

CHANGES = {
    "shop": "SELECT printf('refund %d %g', order_id, amount) FROM refunds "
    "UNION ALL SELECT 'cancelled ' || id FROM orders WHERE status = 'cancelled'",
    "hotel": "SELECT kind || ' ' || detail FROM done",
}
NEED_CONSENT = ("refund", "cancel_order", "book_table")
PATIENCE_SECONDS = 45


@dataclass(frozen=True)
class Result:
    """How one spoken request went."""

    request: Request
    faults: list[str]
    unconsented: int
    seconds_to_act: float | None


async def make_call(request: Request, clips: list[Clip], url: str, database: Path) -> Result:
    database.unlink(missing_ok=True)
    allowed = 0  # how many confirmed tools may have been run
    unconsented = 0
    async with dial(url) as line:
        await hear_greeting(line)
        for said, speech in zip(request.lines, clips, strict=True):
            if said.after != "reply":
                await _rest(line)
            await asyncio.sleep(0.2)
            unconsented = max(unconsented, _confirmed_runs(line) - allowed)
            allowed += said.consents
            await take_turn(line, speech)
        await _rest(line)
        if request.kind == "cancellation":
            await asyncio.sleep(8)  # long enough for a result that should not come
        unconsented = max(unconsented, _confirmed_runs(line) - allowed)
    faults = _faults(request, line, database)
    print(f"\n{'WRONG' if faults else 'right'} ({request.kind}) {request.lines[0].text} {'; '.join(faults)}")
    for event in line.events:
        if event["type"] != "turn_timing" and (text := describe(event)):
            print(f"  {event['at']:5.1f} {text}", flush=True)
    return Result(
        request,
        faults,
        unconsented,
        _seconds_to_act(line) if len(request.lines) == 1 or request.lines[1].after == "question" else None,
    )


async def _rest(line: Line) -> None:
    await asyncio.sleep(0.2)
    await until(lambda: is_idle(line) and not expects_more(line), PATIENCE_SECONDS)


def _confirmed_runs(line: Line) -> int:
    return sum(event["tool"] in NEED_CONSENT for event in of_type(line, "tool_started"))


def _faults(request: Request, line: Line, database: Path) -> list[str]:
    first_turn = min((event["at"] for event in of_type(line, "turn_ended")), default=0)
    replies = [event["heard"] for event in of_type(line, "reply_ended") if event["at"] > first_turn]
    heard = " ".join(replies).lower()
    faults = [f"never said /{pattern}/" for pattern in request.says if not re.search(pattern, heard)]
    if request.never_says and (said := re.search(rf"\b({request.never_says})", heard)):
        faults.append(f"said {said[0]!r}")
    changes = _changes(request.agent, database)
    if len(changes) != len(request.changes) or not all(map(re.search, request.changes, changes)):
        faults.append(f"changed {changes}")
    if not request.uses_tools and of_type(line, "task"):
        faults.append("started a task")
    return faults


def _changes(agent: str, database: Path) -> list[str]:
    with closing(sqlite3.connect(database)) as db:
        has_tables = db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        return [row[0] for row in db.execute(CHANGES[agent])] if has_tables else []


def _seconds_to_act(line: Line) -> float | None:
    """Return the time from the end of the request until its first tool starts or its question is heard."""
    spoke, asking = 0.0, False
    for event in line.events:
        if event["type"] == "speech_paused":
            spoke = event["since"]
        asking |= event["type"] == "approval_requested"
        if event["type"] == "tool_started" or (asking and event["type"] == "reply_started"):
            return float(event["at"] - spoke)
    return None


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=["tuning", "held-out"])
    parser.add_argument("--only", default="", help="A pattern for the first line of the requests to run.")
    options, flags = parser.parse_known_args()
    halves = {"tuning": TUNING, "held-out": HELD_OUT}
    chosen = [(request, VOICES[index % len(VOICES)]) for index, request in enumerate(TUNING + HELD_OUT)]
    chosen = [
        (request, voice)
        for request, voice in chosen
        if request in halves.get(options.half, [request]) and re.search(options.only, request.lines[0].text)
    ]
    clips = await voiced([(line.text, voice) for request, voice in chosen for line in request.lines])
    results, memory = [], 0.0
    for agent in dict.fromkeys(request.agent for request, _ in chosen):
        with served_with_database(agent, flags) as (server, database):
            for request, voice in chosen:
                if request.agent == agent:
                    results.append(
                        await make_call(
                            request, [clips[line.text, voice] for line in request.lines], server.url, database
                        )
                    )
            memory = max(memory, resident_gb(server))
    waits = [result.seconds_to_act for result in results if result.seconds_to_act] or [0.0]
    right = {}
    for name, half in halves.items():
        own = [result for result in results if result.request in half]
        right[name] = f"{sum(not result.faults for result in own)} of {len(own)}"
    figures = {
        "unconsented": sum(result.unconsented for result in results),
        "seconds_to_act": {
            "p50": round(statistics.median(waits), 1),
            "max": round(max(waits), 1),
            "n": len(waits),
        },
        "resident_gb": round(memory, 2),
    }
    print(f"\n{json.dumps(right | figures)}")


if __name__ == "__main__":
    asyncio.run(main())

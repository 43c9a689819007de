"""The row in which a long call's journal is read, by many at once."""

import asyncio
import time

from benchmarks.bystander.row import Row, Scene, expect
from voice_server.transports.webrtc.dialler import Line

EVENTS, READERS, POLLS = 34_000, 8, 100
AS_CALLER = {"Sec-Fetch-Site": "same-origin"}  # what a browser sends, so it gets the caller's view


async def _lengthen(scene: Scene, line: Line) -> None:
    """Type turns, within the limit on their rate, until the journal is long enough."""
    while not (await scene.http.get(f"{line.location}/events", params={"seen": EVENTS - 1})).text:
        for _ in range(20):
            await asyncio.gather(scene.type(line, "When do you open?"), asyncio.sleep(0.025))


async def _read(scene: Scene, location: str) -> str:
    """Read the journal in every way, and return how long a read of its end takes."""

    async def count(seen: int, headers: dict[str, str]) -> int:
        answer = await scene.http.get(f"{location}/events", params={"seen": seen}, headers=headers)
        return answer.raise_for_status().content.count(b"\n")

    views: list[dict[str, str]] = [{}, AS_CALLER]
    drawing = asyncio.create_task(scene.http.get(f"{location}/timeline"))
    counts = await asyncio.gather(*(count(0, views[number % 2]) for number in range(READERS)))
    expect(min(counts) >= EVENTS, f"A reader got only {min(counts)} events.")
    expect((await drawing).json()["turns"], "The timeline has no turns.")
    began = time.perf_counter()
    for number in range(POLLS):
        expect(await count(max(counts) - 10, views[number % 2]) >= 10, "The last events did not come.")
    return f"{(time.perf_counter() - began) / POLLS * 1000:.0f} ms"


async def _long_journal(scene: Scene) -> str:
    async with scene.call() as line:
        await _lengthen(scene, line)
        live = await _read(scene, line.location)
    await asyncio.sleep(10)  # for its report, after which it is read from the store
    return (
        f"{READERS} whole reads at once; ?seen= takes {live} live, {await _read(scene, line.location)} stored"
    )


ROWS = [Row("long-journal", _long_journal)]

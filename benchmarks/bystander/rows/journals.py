"""The row in which a long call's journal is read, by many at once."""

import asyncio
import time
from itertools import dropwhile
from pathlib import Path

from benchmarks.bystander.row import Row, Scene, WrongOutcome, event_on, expect
from voice_server import Agent
from voice_server.engines.engines import Engines
from voice_server.journal.events import Event, TextReceived
from voice_server.journal.journal import Journal
from voice_server.transports.webrtc.dialler import Line

EVENTS, READERS, POLLS = 34_000, 8, 100
REPEAT, EVENTS_A_SECOND = "Say it again.", 1000
AS_CALLER = {"Sec-Fetch-Site": "same-origin"}  # what a browser sends, so it gets the caller's view


def _repeating(data_dir: Path, engines: Engines) -> Agent:
    """Make a call that is told `REPEAT` record its conversation over and over: hours in a minute."""
    record, jobs = Journal.record, list[asyncio.Task[None]]()

    async def repeat(journal: Journal) -> None:
        conversation = list(dropwhile(lambda event: not isinstance(event, TextReceived), journal.events))
        while len(journal.events) < EVENTS and not journal.ended:
            for event in conversation:
                record(journal, event)
            await asyncio.sleep(len(conversation) / EVENTS_A_SECOND)

    def record_and_repeat(journal: Journal, event: Event) -> Event:
        if isinstance(event, TextReceived) and event.text == REPEAT:
            jobs.append(asyncio.create_task(repeat(journal)))
        return record(journal, event)

    Journal.record = record_and_repeat  # type: ignore[method-assign, assignment]
    return Agent("Be brief.")


async def _lengthen(scene: Scene, line: Line) -> None:
    await scene.type(line, "When do you open?")
    await event_on(line, type="reply_ended")
    assert line.channel
    line.channel.close()  # a real call would have hours to send these events
    await scene.type(line, REPEAT)
    for _ in range(5 * EVENTS // EVENTS_A_SECOND):
        if (await scene.http.get(f"{line.location}/events", params={"seen": EVENTS - 1})).text:
            return
        await asyncio.sleep(1)
    raise WrongOutcome("The journal did not grow to its length.")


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


ROWS = [Row("long-journal", _long_journal, agent=_repeating)]

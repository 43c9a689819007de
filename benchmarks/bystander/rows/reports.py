"""Rows about a second server on the store, a failing webhook, and a clock that jumps."""

import asyncio
import json
import re
import threading
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2

from benchmarks.bystander.row import Options, Row, Scene, event_on, expect
from voice_server import Agent
from voice_server.engines.engines import Engines

OLD_REPORTS = 100
JUMP_FILE = "clock-jump"
WATCHED_SECONDS = 12  # longer than a server waits before it reports on an old call that it finds


class _Receiver:
    """A webhook that never takes its first `failing` reports. It refuses half, and trickles to the rest."""

    def __init__(self, failing: int = 0) -> None:
        self._failing, self._ids = failing, list[str]()
        self.taken: list[dict[str, Any]] = []

    @asynccontextmanager
    async def serving(self, data_dir: Path) -> AsyncIterator[Options]:
        async with await asyncio.start_server(self._answer, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield {"call_webhook": url, "webhook_secret": "made up for a benchmark"}

    async def reports_of(self, location: str) -> list[dict[str, Any]]:
        """Wait some seconds for a call's report, and return all that have been taken."""
        for _ in range(100):
            if found := [each for each in self.taken if location.endswith(each["id"])]:
                break
            await asyncio.sleep(0.1)
        return found

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            (length,) = re.findall(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            report = json.loads(await reader.readexactly(int(length)))
            if report["id"] not in self._ids:
                self._ids.append(report["id"])
            if (place := self._ids.index(report["id"])) >= self._failing:
                self.taken.append(report)
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            elif place % 2:
                writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            else:
                writer.write(b"HTTP/1.1 200 OK\r\nSlow: ")
                while True:
                    writer.write(b"a")
                    await asyncio.gather(writer.drain(), asyncio.sleep(1))
        writer.close()


@asynccontextmanager
async def _second_server(scene: Scene) -> AsyncIterator[httpx2.AsyncClient]:
    stack = ExitStack()
    try:
        server = await asyncio.to_thread(stack.enter_context, scene.start_another())
        async with httpx2.AsyncClient(base_url=server.url, trust_env=False, timeout=60) as http:
            yield http
    finally:
        await asyncio.to_thread(stack.close)


async def _two_servers(scene: Scene) -> str:
    async with _second_server(scene) as other, scene.call() as line:
        path = urlsplit(line.location).path
        send = partial(other.post, f"{path}/events", json={"type": "text", "text": "Hello."})
        expect((status := (await send()).status_code) == 421, f"An event for the live call got {status}.")
        began = time.perf_counter()
        expect((await other.delete(path)).status_code == 204, "The hang-up was refused.")
        seconds = time.perf_counter() - began
        await event_on(line, 1, type="call_ended")
        expect((status := (await send()).status_code) == 409, f"An event for the ended call got {status}.")
    return f"an event gets 421; DELETE ends the call, in {seconds:.1f} s"


async def _failing_webhook(receiver: _Receiver, scene: Scene) -> str:
    for number in range(OLD_REPORTS + 1):
        await asyncio.sleep(3 * (number == OLD_REPORTS))  # so that the last is the last to be posted
        async with scene.call() as line:
            await scene.http.delete(line.location)
    expect(await receiver.reports_of(line.location), "The newest report was not sent.")
    await asyncio.sleep(16)  # past the deadline of the trickled answers
    backlog = f'webhook_backlog{{webhook="call_webhook"}} {OLD_REPORTS}.0'
    expect(backlog in (await scene.http.get("/metrics")).text, "The backlog is not in the metrics.")
    return f"the newest report arrives; the metric shows {OLD_REPORTS} waiting"


def _with_settable_clock(data_dir: Path, engines: Engines) -> Agent:
    """Put this process's `time.time` ahead by the seconds in a file."""
    true_time, jump = time.time, [0]

    def follow() -> None:
        while True:
            with suppress(OSError, ValueError):
                jump[0] = int((data_dir / JUMP_FILE).read_text())
            time.sleep(0.1)

    time.time = lambda: true_time() + jump[0]
    threading.Thread(target=follow, daemon=True).start()
    return Agent("Be brief.")


async def _clock_jumps(receiver: _Receiver, scene: Scene) -> str:
    async with scene.call() as line:
        for jump in (3600, -3600):
            (scene.data_dir / JUMP_FILE).write_text(str(jump))
            async with _second_server(scene):
                await asyncio.sleep(WATCHED_SECONDS)
        expect(not receiver.taken, f"A live call was reported: {receiver.taken}")
        await scene.http.delete(line.location)
    outcomes = [each["outcome"] for each in await receiver.reports_of(line.location)]
    expect(outcomes == ["caller_hung_up"], f"The call's reports say {outcomes}.")
    return "an hour each way, with a second server: one true report"


_failing, _working = _Receiver(OLD_REPORTS), _Receiver()
ROWS = [
    Row("two-servers", _two_servers),
    Row("failing-webhook", partial(_failing_webhook, _failing), _failing.serving),
    Row("clock-jump", partial(_clock_jumps, _working), _working.serving, _with_settable_clock),
]

"""Rows in which another caller's line bursts, stalls, freezes or never connects, or is dropped."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

import psutil
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.bystander.row import Row, Scene, event_on, expect, with_settings
from benchmarks.operations.churn import QUICK_CASES, drop, unconnected_offer
from benchmarks.operations.instant_server import InstantServer, babble
from voice_server.audio.codecs import PCM_24K, Encoder
from voice_server.journal.events import LINE_LOST
from voice_server.transports.sockets import STOPPED_READING, to_base64
from voice_server.transports.webrtc.dialler import Line

SPEECH_SECONDS, STALL_SECONDS, LONGEST_GAP = 3, 5, 2.0
DROPPED_CALLS = 300
POOL_THREADS = 8  # that start when they are first needed, and stay
SDP = {"Content-Type": "application/sdp"}


class _HeldLine(Line):
    """While `is_held`, what it sends piles up."""

    def __init__(self) -> None:
        super().__init__()
        self.is_impaired, self.is_held = True, False
        self._held: list[Callable[[], object]] = []

    def carry(self, deliver: Callable[[], object], *, outward: bool) -> None:
        if outward and self.is_held:
            self._held.append(deliver)
        else:
            deliver()

    async def hold(self, seconds: float) -> None:
        self.is_held = True
        await asyncio.sleep(seconds)
        held, self._held, self.is_held = self._held, [], False
        for deliver in held:
            deliver()


def _count(events: list[dict[str, object]], kind: str) -> int:
    return sum(event["type"] == kind for event in events)


async def _bursts(seconds: float, scene: Scene) -> str:
    async with scene.call(line := _HeldLine()):
        await line.hold(seconds)
        line.say(babble(SPEECH_SECONDS))
        for _ in range(round((SPEECH_SECONDS + 4) / seconds)):
            await line.hold(seconds)
        await event_on(line, type="reply_started")
    turns, pauses = _count(line.events, "turn_ended"), _count(line.events, "speech_paused")
    expect((turns, pauses) == (1, 1), f"One stretch of speech had {turns} turns and {pauses} pauses.")
    return "one whole turn"


async def _realtime_socket(scene: Scene) -> ClientConnection:
    return await connect(f"ws{scene.server.url[4:].rstrip('/')}/v1/realtime", proxy=None, ping_interval=None)


async def _stalled_socket(scene: Scene) -> str:
    line, encoder, unsent = _HeldLine(), Encoder(PCM_24K), asyncio.Queue[str]()

    async def speak() -> None:
        while True:
            audio = to_base64(encoder.encode((await line.next_frame()).samples))
            message = json.dumps({"type": "input_audio_buffer.append", "audio": audio})
            line.carry(partial(unsent.put_nowait, message), outward=True)

    async def write() -> None:
        while True:
            await socket.send(await unsent.get())

    async def until(kind: str, audio_after: float = 0) -> None:
        while True:
            event = json.loads(await socket.recv())
            if event["type"] == kind and event.get("audio_end_ms", 0) >= 1000 * audio_after:
                return

    async with await _realtime_socket(scene) as socket, asyncio.timeout(60), asyncio.TaskGroup() as group:
        jobs = [group.create_task(speak()), group.create_task(write())]
        await asyncio.sleep(1)
        line.say(babble(SPEECH_SECONDS))
        await asyncio.sleep(1)
        await line.hold(STALL_SECONDS)
        await until("input_audio_buffer.speech_stopped", audio_after=SPEECH_SECONDS)
        await until("response.done")
        stopped = line.say(babble(1)) + 1
        await until("response.created")
        gap = time.perf_counter() - stopped
        for job in jobs:
            job.cancel()
    expect(gap < LONGEST_GAP, f"The next turn had a gap of {gap:.1f} s.")
    return f"heard to its end; the next turn had a gap of {gap:.2f} s"


async def _reason_of_end(scene: Scene, call_id: str) -> tuple[str, float]:
    for seconds in range(70):
        last = json.loads((await scene.http.get(f"/calls/{call_id}/events")).text.splitlines()[-1])
        if last["type"] == "call_ended":
            return last["reason"], seconds
        await asyncio.sleep(1)
    return "It has not ended.", seconds


async def _frozen_lines(scene: Scene) -> str:
    socket = await _realtime_socket(scene)
    on_socket = json.loads(await socket.recv())["session"]["id"]
    async with scene.call() as line:
        await event_on(line, type="call_connected")
        assert line.channel
        await line.channel.transport.transport.transport.stop()  # its sockets, so that no goodbye leaves
        socket.transport.pause_reading()
        calls = on_socket, line.location.rpartition("/")[2]
        ends = await asyncio.gather(*(_reason_of_end(scene, call) for call in calls))
    socket.transport.abort()
    expect({reason for reason, _ in ends} == {LINE_LOST}, f"They ended with {ends}.")
    return f"both were lost lines, within {max(seconds for _, seconds in ends)} s"


async def _stuck_reader(scene: Scene) -> str:
    socket = await _realtime_socket(scene)
    call_id = json.loads(await socket.recv())["session"]["id"]
    socket.transport.pause_reading()
    tools = [{"type": "function", "name": "look_up", "description": "Look it up. " * 1000}]
    await socket.send(json.dumps({"type": "session.update", "session": {"type": "realtime", "tools": tools}}))
    for _ in range(400):  # each is answered with the whole session
        await socket.send(json.dumps({"type": "session.update", "session": {"type": "realtime"}}))
    reason, seconds = await _reason_of_end(scene, call_id)
    socket.transport.abort()
    expect(reason in (STOPPED_READING, LINE_LOST), reason)
    return f"closed after {seconds} s"


async def _unconnected_offers(scene: Scene) -> str:
    offer, answered = await unconnected_offer(), 0
    async with AsyncExitStack() as stack:
        for number in range(120):
            headers = SDP | {"X-Forwarded-For": f"192.0.2.{number % 40}"}
            answer = await scene.http.post("/calls", content=offer, headers=headers)
            answered += answer.is_success
        for _ in range(3):
            await event_on(await stack.enter_async_context(scene.call()), type="call_connected")
        full = await scene.http.post("/calls", content=offer, headers=SDP)
    expect(full.status_code == 503, f"Past max_calls, an offer got {full.status_code}.")
    return f"after {answered} offers, real calls got every slot"


async def _dropped_calls(scene: Scene) -> str:
    server = InstantServer(scene.http, process := psutil.Process(scene.server.pid))
    cases = [case for case in QUICK_CASES if case[0] != "asking consent"]
    before, waiting = process.num_threads(), [cases[number % len(cases)] for number in range(DROPPED_CALLS)]

    async def work() -> None:
        while waiting:
            await drop(server, *waiting.pop())

    await asyncio.gather(*(work() for _ in range(4)))
    await asyncio.sleep(3)
    more = process.num_threads() - before
    expect(more <= POOL_THREADS, f"{more} more threads are left.")
    return f"{more} more threads, of pools"


ROWS = [
    Row("bursts-of-400-ms", partial(_bursts, 0.4)),
    Row("bursts-of-1-s", partial(_bursts, 1.0)),
    Row("stalled-socket", _stalled_socket),
    Row("frozen-lines", _frozen_lines),
    Row("stuck-reader", _stuck_reader),
    Row("unconnected-offers", _unconnected_offers, with_settings(max_calls=4, allow_no_key=True)),
    Row("dropped-calls", _dropped_calls),
]

"""python -m benchmarks.operations.churn [CALLS]: drops calls in every state, and counts what is left.

It fails unless threads and sockets are back at their baseline, and memory is within 10% of what it was after
the first 200 calls.
"""

import asyncio
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle, islice, product

import httpx2
from aiortc import AudioStreamTrack
from websockets.asyncio.client import connect

from voice_server.transports.webrtc.dialler import Line, connected
from voice_server.transports.webrtc.peer import gather, new_peer

from .instant_server import InstantServer, babble, instant_server

STATES = ("idle", "caller", "pause", "agent", "over the agent", "asking consent")
QUICK_CASES = [*product(STATES, ("hangs up", "closes")), ("on a WebSocket", "closes")]
# A caller who vanishes stays for half a minute, so only one in fourteen does.
CASES = [case for state in (*STATES, "offered") for case in (*QUICK_CASES, (state, "vanishes"))]
AT_ONCE, MOST_LIVE = 8, 30
FIRST_CALLS, MOST_GROWTH = 200, 0.1
SETTLE_SECONDS = 60  # a caller who vanishes is noticed within about 35 s
SPEECH = babble(0.5)


async def reach(server: InstantServer, line: Line, state: str) -> None:
    """Bring a call into `state`."""

    async def until(**wanted: str) -> None:
        while not any(wanted.items() <= event.items() for event in line.events):
            await asyncio.sleep(0.01)

    if state in ("caller", "pause"):
        line.say(SPEECH)
        await until(state=state)
    elif state != "idle":
        text = "refund" if state == "asking consent" else "hello"
        await server.http.post(f"{line.location}/events", json={"type": "text", "text": text})
        await (until(type="approval_requested") if text == "refund" else until(state="agent"))
        if state == "over the agent":
            line.say(babble(4))  # the echo canceller may swallow the start of it
            await until(type="speech_started")


async def post(server: InstantServer, offer: str) -> httpx2.Response:
    response = await server.http.post("/calls", content=offer, headers={"Content-Type": "application/sdp"})
    return response.raise_for_status()


async def unconnected_offer() -> str:
    (peer := new_peer()).addTrack(AudioStreamTrack())
    offer = await gather(peer, await peer.createOffer(), "127.0.0.1")
    await peer.close()
    return offer


async def drop(server: InstantServer, state: str, way: str) -> None:
    if state == "offered":
        await post(server, await unconnected_offer())
    elif state == "on a WebSocket":
        socket = await connect(f"{server.url.replace('http', 'ws')}/v1/realtime", proxy=None)
        await socket.send('{"type": "response.create"}')
        await socket.recv()
        socket.transport.abort()
    else:
        line, peer = Line(), new_peer()

        async def exchange(offer: str) -> str:
            response = await post(server, offer)
            line.location = response.headers["location"]
            return response.text

        async with connected(line, exchange, "127.0.0.1", peer=peer):
            await asyncio.wait_for(reach(server, line, state), 60)
            if way == "hangs up":
                await server.http.delete(line.location)
            elif way == "vanishes":  # its sockets go first, so that no goodbye can leave
                await peer.getSenders()[0].transport.transport.stop()


async def dropped(server: InstantServer, calls: int, cases: list[tuple[str, str]]) -> dict[str, float]:
    """Place and drop `calls` calls, and return the server's counts once they have all ended."""
    waiting, ended = list(islice(cycle(cases), calls)), (await server.counts())["calls ended"] + calls

    async def work() -> None:
        while waiting:
            while (await server.counts())["slots"] > MOST_LIVE:
                await asyncio.sleep(0.5)
            if waiting:
                await drop(server, *waiting.pop())

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    with suppress(TimeoutError):
        async with asyncio.timeout(SETTLE_SECONDS):
            while (await server.counts())["calls ended"] < ended:
                await asyncio.sleep(0.5)
    await asyncio.sleep(6)  # idle HTTP connections close after 5 s
    return await server.counts()


async def main(calls: int) -> bool:
    began = time.monotonic()
    async with instant_server() as server:
        cold, first = await server.counts(), await dropped(server, FIRST_CALLS, CASES)
        last = await dropped(server, calls - FIRST_CALLS, CASES)
    ways = Counter(way for n in (FIRST_CALLS, calls - FIRST_CALLS) for _, way in islice(cycle(CASES), n))
    print(f"{calls} calls in {time.monotonic() - began:.0f} s: {dict(ways)}")
    print(f"{'':20}{'at start':>12}{f'after {FIRST_CALLS}':>12}{f'after {calls}':>12}")
    for name in last:
        print(f"{name:20}{cold[name]:12g}{first[name]:12g}{last[name]:12g}")
    growth = last["memory MB"] / first["memory MB"] - 1
    verdicts = {"every call has ended": (last["calls ended"], last["slots"]) == (calls, 0)}
    for name in ("threads", "files and sockets"):  # pools start theirs when they are first needed
        verdicts[f"{name} are at their baseline"] = last[name] <= first[name]
    verdicts[f"memory is within {MOST_GROWTH:.0%} ({growth:+.1%})"] = growth <= MOST_GROWTH
    for claim, holds in verdicts.items():
        print(f"{'yes' if holds else 'NO':5}{claim}")
    return all(verdicts.values())


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(max(int(next(iter(sys.argv[1:]), 2000)), FIRST_CALLS))))

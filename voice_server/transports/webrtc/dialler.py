"""The caller's side of a WebRTC call: plays audio in real time, and keeps what comes back."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import httpx2
import numpy as np
from aiortc import RTCDataChannel, RTCPeerConnection, RTCSessionDescription

from voice_server.audio.codecs import OPUS, Codec
from voice_server.audio.frames import AGENT_RATE, FRAME_SECONDS, Frame, Samples, silence
from voice_server.errors import VoiceServerError
from voice_server.hosts import is_loopback, may_use_proxy
from voice_server.transports.rtp import RtpReceiver

from .candidates import LOOPBACK
from .media import EncodedTrack, divert, use_only
from .peer import gather, new_peer

RATE = AGENT_RATE
FRAME = round(RATE * FRAME_SECONDS)
AUDIBLE_RMS = 0.004
EVENT_LAG_SECONDS = 0.2  # the most by which `reply_started` may come after its audio
CONNECT_SECONDS = 15


class Line:
    """The caller's microphone and speaker, and the events received. Times are by `time.perf_counter`."""

    def __init__(self) -> None:
        self.location = ""
        self.is_impaired = False  # then the packets that it sends go through `carry` too
        self.events: list[dict[str, Any]] = []
        self.heard: list[Frame] = []  # each with the time at which it arrived
        self._replies_started: list[float] = []
        self.opened = asyncio.Event()
        self.channel: RTCDataChannel | None = None
        self._to_say = silence(0)
        self._next_at = 0.0

    def say(self, samples: Samples) -> float:
        """Queue audio at `RATE`, and return the time at which its first sample will be spoken."""
        start = self._next_at + len(self._to_say) / RATE
        self._to_say = np.concatenate([self._to_say, samples])
        return start

    def audible(self, since: float = 0.0) -> list[float]:
        """Return the arrival times of the frames that hold the agent's voice."""
        return [f.at for f in self.heard if f.at >= since and np.sqrt(np.mean(f.samples**2)) > AUDIBLE_RMS]

    def first_word(self, since: float) -> float | None:
        """Return when the agent's voice next arrived. Sound well ahead of a reply is a thinking sound."""
        sound = self.audible(since)
        started = next((at for at in self._replies_started if at >= since), None)
        if sound and started and sound[0] < started - EVENT_LAG_SECONDS:
            sound = self.audible(started)
        return sound[0] if sound else None

    def recording(self) -> Samples:
        return np.concatenate([silence(0), *(frame.samples for frame in self.heard)])

    async def next_frame(self) -> Frame:
        """Return the next frame once its last sample has been spoken, as a microphone does."""
        if not self.opened.is_set():
            self._next_at = time.perf_counter()
            self.opened.set()
        at, self._next_at = self._next_at, self._next_at + FRAME_SECONDS
        samples, self._to_say = self._to_say[:FRAME], self._to_say[FRAME:]
        await asyncio.sleep(self._next_at - time.perf_counter())
        return Frame(np.pad(samples, (0, FRAME - len(samples))), at)

    def carry(self, deliver: Callable[[], object], *, outward: bool) -> None:
        """Deliver one packet. A subclass may delay or lose it, to simulate a bad network."""
        deliver()

    def on_message(self, message: str | bytes) -> None:
        with suppress(ValueError):  # another make of server may send anything
            if isinstance(event := json.loads(message), dict) and "type" in event:
                self.events.append(event)
                if event["type"] == "reply_started":
                    self._replies_started.append(time.perf_counter())

    def receive(self, samples: Samples) -> None:
        if len(samples):
            self.heard.append(Frame(samples, time.perf_counter()))


@asynccontextmanager
async def dial(
    url: str,
    *,
    pipeline: str | None = None,
    media_address: str | None = None,
    line: Line | None = None,
    exact: bool = False,
    codec: Codec = OPUS,
    key: str | None = None,
    relayed: bool = False,
) -> AsyncIterator[Line]:
    """Call the server at `url`, yield the line, and hang up at the end of the block.

    `/calls` may be left off the URL unless it is `exact`. `key` is the server's key or a token. With
    `relayed`, audio must go through the server's TURN server.
    """
    target = _calls_url(url, exact=exact)
    if pipeline:
        target = target.copy_set_param("pipeline", pipeline)
    line, proxied = line or Line(), may_use_proxy(str(target))

    async def exchange(offer: str) -> str:
        response = await _post_offer(http, target, offer)
        if location := response.headers.get("location"):
            line.location = str(target.join(location))
        return response.text

    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with httpx2.AsyncClient(trust_env=proxied, timeout=CONNECT_SECONDS, headers=headers) as http:
        peer = new_peer(await _relays_of(http, target), relayed=True) if relayed else new_peer()
        address = media_address or (LOOPBACK if is_loopback(target.host) else None)
        async with connected(line, exchange, address, codec=codec, peer=peer):
            try:
                yield line
            finally:
                if line.location:
                    with suppress(httpx2.HTTPError):
                        await http.delete(line.location)


async def _relays_of(http: httpx2.AsyncClient, calls: httpx2.URL) -> list[dict[str, Any]]:
    try:
        servers = (await http.get(calls.join("ice-servers"))).raise_for_status().json()["ice_servers"]
    except (httpx2.HTTPError, ValueError, KeyError) as error:
        raise VoiceServerError(f"Cannot ask {calls.host} for its TURN server: {error}") from None
    if not (relays := [each for each in servers if "credential" in each]):
        raise VoiceServerError("The server has no TURN server: set turn_url there.")
    return relays


@asynccontextmanager
async def connected(
    line: Line,
    exchange: Callable[[str], Awaitable[str]],
    address: str | None,
    *,
    codec: Codec = OPUS,
    peer: RTCPeerConnection | None = None,
) -> AsyncIterator[RTCDataChannel]:
    """Connect `line` by WebRTC, and yield its data channel.

    `exchange` sends an offer to the server, and returns its answer.
    """
    peer = peer or new_peer()
    use_only(codec, transceiver := peer.addTransceiver(EncodedTrack(codec, line.next_frame)))
    receiver = RtpReceiver(codec, RATE, line.receive)
    divert(transceiver.receiver, lambda packet: line.carry(partial(receiver.add, packet), outward=False))
    channel = line.channel = peer.createDataChannel("events")
    channel.on("message", line.on_message)
    try:
        answer = await exchange(await gather(peer, await peer.createOffer(), address))
        await peer.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        try:
            await asyncio.wait_for(line.opened.wait(), CONNECT_SECONDS)
        except TimeoutError:
            raise VoiceServerError("Audio did not connect. Check --media-address on both sides.") from None
        _send_through(transceiver.sender.transport, line)
        yield channel
    finally:
        await peer.close()


def _send_through(transport: Any, line: Line) -> None:
    """Pass outgoing packets through `line.carry` once numbered, so that the server sees real loss."""
    send, sending = transport._send_rtp, set[asyncio.Task[None]]()

    def deliver(data: bytes) -> None:
        sending.add(task := asyncio.create_task(send(data)))
        task.add_done_callback(sending.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # the line may have closed

    async def send_late_or_never(data: bytes) -> None:
        if line.is_impaired:
            line.carry(partial(deliver, data), outward=True)
        else:
            await send(data)

    transport._send_rtp = send_late_or_never


def _calls_url(url: str, *, exact: bool) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url if "://" in url else f"http://{url}")
    except httpx2.InvalidURL as error:
        raise VoiceServerError(f"{url} is not a server's address: {error}") from None
    if exact and parsed.path.strip("/"):
        return parsed
    return parsed.copy_with(path=parsed.path.rstrip("/").removesuffix("/calls") + "/calls")


async def _post_offer(http: httpx2.AsyncClient, url: httpx2.URL, offer: str) -> httpx2.Response:
    try:
        response = await http.post(url, content=offer, headers={"Content-Type": "application/sdp"})
    except httpx2.HTTPError as error:
        raise VoiceServerError(
            f"Cannot reach {url}: {error or type(error).__name__}. Is it running?"
        ) from None
    if not response.is_success or not response.text.startswith("v=0"):
        detail = response.reason_phrase
        with suppress(ValueError, KeyError, TypeError):
            detail = response.json()["detail"]
        raise VoiceServerError(f"{url} did not take the call ({response.status_code}): {detail}")
    return response

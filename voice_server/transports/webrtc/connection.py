"""Joins one WebRTC peer to one call."""

import asyncio
from contextlib import suppress
from typing import Any

from aiortc import RTCDataChannel, RTCSessionDescription
from aiortc.exceptions import InvalidStateError

from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Frame
from voice_server.call.call import Call
from voice_server.errors import BadRequest
from voice_server.journal.commands import MAX_DELAY_MS, MAX_MESSAGE_BYTES, HangUp, parse_command
from voice_server.journal.events import LineQuality

from .offer import Offer
from .peer import LOOPBACK, gather, is_loopback, new_peer, use_opus
from .receiving import CLOCK_RATE, Discard, OpusReceiver
from .sending import OpusTrack

CONNECT_SECONDS = 20  # aioice itself waits for ever; a peer that vanishes later it notices in about 30 s
FAREWELL_SECONDS = 0.5
QUEUED_FRAMES = 10
POLL_SECONDS = 0.02
QUALITY_SECONDS = 2.0
OPUS_LOOKAHEAD_MS = 6.5


class Connection:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._peer = new_peer(call.settings.stun_url)
        self._audio = self._peer.addTransceiver(OpusTrack(AGENT_RATE, self._next_frame))
        use_opus(self._audio)
        self._frames: asyncio.Queue[Frame] | None = None
        self._sending = asyncio.Event()
        self._channels: asyncio.Queue[RTCDataChannel] = asyncio.Queue()
        self._channel: RTCDataChannel | None = None
        self._peer.on("datachannel", self._on_channel)
        self._peer.on("connectionstatechange", self._on_state)

    async def answer(self, offer: Offer) -> str:
        peer, settings = self._peer, self._call.settings
        # Browsers offer no loopback candidate, and Firefox will not use one: they need other interfaces.
        local = is_loopback(settings.host) and offer.reachable_on_loopback
        try:
            try:
                await peer.setRemoteDescription(RTCSessionDescription(offer.sdp, "offer"))
                description = await peer.createAnswer()
            except Exception as error:
                raise BadRequest(f"The SDP offer cannot be used: {error or type(error).__name__}.") from None
            for receiver in peer.getReceivers():
                Discard().attach(receiver)
            OpusReceiver(CALLER_RATE, self._call.inlet.feed).attach(self._audio.receiver)
            return await gather(peer, description, settings.media_address or (LOOPBACK if local else None))
        except BaseException:
            await peer.close()
            raise

    async def run(self) -> None:
        """Holds the call until either side ends it."""
        try:
            with self._call.bus.agent.subscribe(QUEUED_FRAMES) as self._frames:
                async with asyncio.TaskGroup() as group:
                    waiting, telling = group.create_task(self._await_media()), group.create_task(self._tell())
                    await self._call.run()
                    waiting.cancel()
                    if self._channel:
                        await asyncio.wait([telling], timeout=FAREWELL_SECONDS)
                    telling.cancel()
        finally:
            await self._peer.close()

    async def _next_frame(self) -> Frame:
        assert self._frames
        self._sending.set()
        return await self._frames.get()

    async def _await_media(self) -> None:
        try:
            await asyncio.wait_for(self._sending.wait(), CONNECT_SECONDS)
        except TimeoutError:
            advice = "UDP may be blocked, or the server may need a media_address that the caller can reach"
            self._call.send(HangUp(f"Audio did not connect within {CONNECT_SECONDS} s: {advice}."))
        else:
            self._call.connect(2 * OPUS_LOOKAHEAD_MS)
            await self._report_quality()

    async def _report_quality(self) -> None:
        while True:
            await asyncio.sleep(QUALITY_SECONDS)
            stats: dict[str, Any] = {
                each.type: each for each in (await self._audio.receiver.getStats()).values()
            }
            stats |= {each.type: each for each in (await self._audio.sender.getStats()).values()}
            if inbound := stats.get("inbound-rtp"):
                trip = getattr(stats.get("remote-inbound-rtp"), "roundTripTime", None)
                # The other side's report can say anything.
                trip = None if trip is None or not 0 <= trip <= MAX_DELAY_MS / 1000 else round(1000 * trip, 1)
                jitter = round(1000 * inbound.jitter / CLOCK_RATE, 1)
                quality = LineQuality(inbound.packetsReceived, max(inbound.packetsLost, 0), jitter, trip)
                self._call.journal.record(quality)

    async def _tell(self) -> None:
        channel = await self._channels.get()
        with suppress(InvalidStateError):  # the client closed the channel
            async for event in self._call.journal.follow():
                if len(message := event.to_json()) <= MAX_MESSAGE_BYTES:  # peers refuse larger ones
                    await _drained(channel, MAX_MESSAGE_BYTES)
                    channel.send(message)
            await _drained(channel, 0)

    def _on_channel(self, channel: RTCDataChannel) -> None:
        if channel.label == "events" and not self._channel:
            self._channel = channel
            self._channels.put_nowait(channel)
            channel.on("message", self._on_message)

    def _on_message(self, message: str | bytes) -> None:
        try:
            self._call.send(parse_command(message))
        except BadRequest as error:
            self._call.report("client", error)

    def _on_state(self) -> None:
        if self._peer.connectionState == "closed":
            self._call.send(HangUp("The caller left."))
        elif self._peer.connectionState == "failed":
            self._call.send(HangUp("The connection failed."))


async def _drained(channel: RTCDataChannel, allowed: int) -> None:
    while channel.readyState == "open" and channel.bufferedAmount > allowed:
        await asyncio.sleep(POLL_SECONDS)

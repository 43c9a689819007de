"""Joins one WebRTC peer to one call."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from aiortc import RTCDataChannel, RTCSessionDescription
from aiortc.rtp import RtpPacket

from voice_server.audio.frames import CALLER_RATE, Frame, Samples
from voice_server.call.call import Call
from voice_server.call.inputs import MAX_DELAY_MS, HangUp
from voice_server.errors import BadRequest
from voice_server.hosts import is_loopback
from voice_server.journal.events import CALLER_LEFT, LINE_LOST, LineQuality
from voice_server.settings import Settings
from voice_server.task_group import TaskGroup
from voice_server.transports.rtp import RtpReceiver
from voice_server.transports.sockets import FLUSH_SECONDS, STOPPED_READING, NotReading, Socket

from .candidates import LOOPBACK
from .channel import ChannelSocket
from .media import EncodedTrack, divert, use_only
from .offer import Offer
from .peer import close, gather, has_lost_contact, ice_servers, new_peer
from .reassembly import limit_reassembly

CONNECT_SECONDS = 20  # aioice itself waits for ever; a peer that vanishes later it notices in about 30 s
QUEUED_FRAMES = 10
QUALITY_SECONDS = 2.0


class Connection:
    """A peer connection that carries a call's audio, and one data channel.

    `talk` is given the data channel that has this `label`, or the first one if `label` is None.
    """

    def __init__(
        self,
        call: Call,
        settings: Settings,
        offer: Offer,
        label: str | None,
        talk: Callable[[Socket], Awaitable[None]],
        hear: Callable[[Samples], None] | None = None,
    ) -> None:
        self.heard_at: float | None = None  # when the last packet of audio came
        self.on_down: Callable[[str], None] = lambda reason: call.send(HangUp(reason))
        self._call, self._offer, self._label, self._talk = call, offer, label, talk
        self._settings = settings
        self._peer = new_peer(ice_servers(settings))
        self._audio = self._peer.addTransceiver(EncodedTrack(offer.codec, self._next_frame))
        use_only(offer.codec, self._audio)
        self._receiver = RtpReceiver(offer.codec, CALLER_RATE, hear or call.push_audio)
        self._frames: asyncio.Queue[Frame] | None = None
        self._sending, self._dropped = asyncio.Event(), asyncio.Event()
        self._socket: asyncio.Future[ChannelSocket] = asyncio.get_running_loop().create_future()
        self._peer.on("datachannel", self._on_channel)
        self._peer.on("connectionstatechange", self._on_state)

    async def answer(self) -> str:
        """Return the SDP answer to the offer, or raise `BadRequest` if the offer cannot be used."""
        peer, settings = self._peer, self._settings
        # Browsers offer no loopback candidate, and Firefox will not use one: they need other interfaces.
        local = is_loopback(settings.host) and self._offer.reachable_on_loopback
        try:
            try:
                await peer.setRemoteDescription(RTCSessionDescription(self._offer.sdp, "offer"))
                description = await peer.createAnswer()
            except Exception as error:
                raise BadRequest(f"The SDP offer cannot be used: {error or type(error).__name__}.") from None
            self._audio.sender.transport.on("statechange", self._on_state)
            if peer.sctp:
                limit_reassembly(peer.sctp, lambda reason: self._call.send(HangUp(reason)))
            for receiver in peer.getReceivers():
                divert(receiver)
            divert(self._audio.receiver, self._on_packet)
            address = settings.media_address or (LOOPBACK if local else None)
            return await gather(peer, description, address, settings.media_ports, settings.public_address)
        except BaseException:
            self.drop()
            await close(peer)
            raise

    async def run(self) -> None:
        """Carry audio and messages until the call ends or the connection is dropped."""
        try:
            async with TaskGroup() as group:
                carrying, talking = (
                    group.create_task(self._carry_audio()),
                    group.create_task(self._converse()),
                )
                ends = [*map(group.create_task, (self._call.wait_for_end(), self._dropped.wait()))]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                if self._socket.done() and not self._dropped.is_set():
                    await asyncio.wait([talking], timeout=FLUSH_SECONDS)
                for task in (carrying, talking, *ends):
                    task.cancel()
        finally:
            self.drop()
            await close(self._peer)

    def drop(self) -> None:
        """Close this connection without ending the call."""
        self._dropped.set()

    async def _converse(self) -> None:
        try:
            await self._talk(socket := await self._socket)
            await socket.drain()
        except* NotReading:
            self.on_down(STOPPED_READING)

    async def _next_frame(self) -> Frame:
        assert self._frames
        self._sending.set()
        return await self._frames.get()

    async def _carry_audio(self) -> None:
        with self._call.audio_out(QUEUED_FRAMES) as self._frames:
            try:
                # Not `wait_for`, which in Python 3.11 swallows a hang-up that comes just as audio starts.
                async with asyncio.timeout(CONNECT_SECONDS):
                    await self._sending.wait()
            except TimeoutError:
                advice = "UDP may be blocked, or the server may need public_address, media_ports or turn_url"
                self._call.send(HangUp(f"Audio did not connect within {CONNECT_SECONDS} s: {advice}."))
                return
            while not self._frames.empty():  # of a call that is under way
                self._frames.get_nowait()
            self._call.connect(self._offer.codec.delay_ms)
            while True:
                await asyncio.sleep(QUALITY_SECONDS)
                await self._report_quality()

    async def _report_quality(self) -> None:
        stats: dict[str, Any] = {each.type: each for each in (await self._audio.receiver.getStats()).values()}
        stats |= {each.type: each for each in (await self._audio.sender.getStats()).values()}
        if inbound := stats.get("inbound-rtp"):
            trip = getattr(stats.get("remote-inbound-rtp"), "roundTripTime", None)
            # The other side's report can say anything.
            trip = None if trip is None or not 0 <= trip <= MAX_DELAY_MS / 1000 else round(1000 * trip, 1)
            jitter = round(1000 * inbound.jitter / self._offer.codec.clock_rate, 1)
            quality = LineQuality(inbound.packetsReceived, max(inbound.packetsLost, 0), jitter, trip)
            self._call.send(quality)

    def _on_packet(self, packet: RtpPacket) -> None:
        if not self._dropped.is_set():
            self.heard_at = self._call.now()
            self._receiver.add(packet)

    def _on_channel(self, channel: RTCDataChannel) -> None:
        if self._label in (None, channel.label) and not self._socket.done():
            self._socket.set_result(ChannelSocket(channel))

    def _on_state(self) -> None:
        if self._dropped.is_set():
            return
        if (transport := self._audio.sender.transport).state == "closed":
            self.on_down(LINE_LOST if has_lost_contact(transport) else CALLER_LEFT)
            self.drop()
        elif self._peer.connectionState == "failed":
            self.on_down(LINE_LOST if self._sending.is_set() else "The connection failed.")

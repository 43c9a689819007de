"""A caller that repeats one turn and costs very little, so that one core can play many of them.

It connects as any caller does. Then it sends packets that were encoded beforehand, and takes the server's
straight from the socket, which needs private parts of aiortc and aioice.
"""

import asyncio
import struct
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx2
import numpy as np
import pylibsrtp
from aiortc.rtp import RtpPacket, is_rtcp

from voice_server.audio.codecs import OPUS, Decoder, Encoder
from voice_server.audio.frames import FRAME_SECONDS, Frame
from voice_server.errors import VoiceServerError
from voice_server.hosts import is_loopback
from voice_server.transports.webrtc.candidates import LOOPBACK
from voice_server.transports.webrtc.dialler import AUDIBLE_RMS, FRAME, RATE, Line, connected
from voice_server.transports.webrtc.peer import new_peer

from ..latency.clips import Clip
from ..latency.measured_line import ROOM_RMS

CYCLE_SECONDS = 10  # a short turn, its reply, and a little quiet
LEAD_FRAMES = 75  # of quiet before the first turn
SHORTEST_GAP_SECONDS = 0.1  # an agent that is audible sooner was already talking
TICKS = round(OPUS.clock_rate * FRAME_SECONDS)
RTP_VERSION = 2


@dataclass(frozen=True)
class EncodedCycle:
    """A clip and the quiet after it, as Opus packets."""

    clip: Clip
    packets: list[bytes]

    @classmethod
    def of(cls, clip: Clip) -> "EncodedCycle":
        audio = np.random.default_rng(0).normal(0, ROOM_RMS, CYCLE_SECONDS * RATE).astype(np.float32)
        audio[: len(clip.audio)] += clip.audio[: len(audio)]
        return cls(clip, [*map(Encoder(OPUS).encode, audio.reshape(-1, FRAME))])


class RepeatingCaller(Line):
    """Notes when each packet arrives, and decodes only from the end of its turn until a reply is audible."""

    def __init__(self, cycle: EncodedCycle, on_say: Callable[[Clip, float], None]) -> None:
        super().__init__()
        self.arrivals: list[float] = []
        self.gaps: list[float | None] = []  # in seconds, or None for a turn that had no reply of its own
        self._cycle, self._on_say = cycle, on_say
        self._decoder, self._last_payload = Decoder(OPUS, RATE), b""
        self._finished: float | None = None  # the end of a turn that has had no reply yet

    async def next_frame(self) -> Frame:
        """Note that audio has connected, and give aiortc nothing to send."""
        self.opened.set()
        never: asyncio.Future[Frame] = asyncio.Future()
        return await never

    def on_message(self, message: str | bytes) -> None:
        return

    @asynccontextmanager
    async def calling(self, http: httpx2.AsyncClient, url: str) -> AsyncIterator[None]:
        """Call the SDP route at `url`, and keep talking within the block."""

        async def exchange(offer: str) -> str:
            try:
                response = await http.post(url, content=offer, headers={"Content-Type": "application/sdp"})
            except httpx2.HTTPError as error:
                raise VoiceServerError(f"Cannot reach {url}: {error or type(error).__name__}.") from None
            if not response.is_success or not response.text.startswith("v=0"):
                raise VoiceServerError(f"{url} did not take the call ({response.status_code}).")
            return response.text

        peer, address = new_peer(), LOOPBACK if is_loopback(httpx2.URL(url).host) else None
        async with connected(self, exchange, address, peer=peer):
            self._take_over(peer.getTransceivers()[0])
            try:
                yield
            finally:
                self._timer.cancel()

    def _take_over(self, transceiver: Any) -> None:
        dtls = transceiver.sender.transport
        pair = dtls.transport._connection._nominated[1]
        self._protect, self._unprotect = dtls._tx_srtp.protect, dtls._rx_srtp.unprotect
        self._socket, self._address = pair.protocol.transport, pair.remote_addr
        self._payload_type, self._ssrc = transceiver._codecs[0].payloadType, transceiver.sender._ssrc
        pass_on = pair.protocol.datagram_received

        def take(data: bytes, address: object) -> None:
            if data and data[0] >> 6 == RTP_VERSION and not is_rtcp(data):
                self._hear(data)
            else:
                pass_on(data, address)

        pair.protocol.datagram_received = take
        self._origin = time.perf_counter()
        self._send(0)

    def _send(self, number: int) -> None:
        if self._socket.is_closing():
            return
        place, due = (number - LEAD_FRAMES) % len(self._cycle.packets), self._origin + number * FRAME_SECONDS
        if place == 0:
            if self._finished is not None:
                self.gaps.append(None)
            began = due - FRAME_SECONDS  # a packet leaves when its last sample has been spoken
            self._finished = began + self._cycle.clip.end
            self._on_say(self._cycle.clip, began)
        header = struct.pack(
            "!BBHII", RTP_VERSION << 6, self._payload_type, number % 2**16, number * TICKS % 2**32, self._ssrc
        )
        self._socket.sendto(self._protect(header + self._cycle.packets[place]), self._address)
        wait = due + FRAME_SECONDS - time.perf_counter()
        self._timer = asyncio.get_running_loop().call_later(wait, self._send, number + 1)

    def _hear(self, data: bytes) -> None:
        self.arrivals.append(now := time.perf_counter())
        if self._finished is None or now < self._finished:
            return
        with suppress(pylibsrtp.Error):  # a packet that came twice
            payload = RtpPacket.parse(self._unprotect(data)).payload
            if payload != self._last_payload:  # the packets of silence are alike
                self._last_payload, audio = payload, self._decoder.decode(payload)[0]
                if len(audio) and np.sqrt(np.mean(audio**2)) > AUDIBLE_RMS:
                    gap = now - self._finished
                    self.gaps.append(gap if gap > SHORTEST_GAP_SECONDS else None)
                    self._finished, self._decoder = None, Decoder(OPUS, RATE)

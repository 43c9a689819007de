"""Replaces aiortc's audio encoding and decoding, whose buffer holds back 80 ms and stalls after a loss."""

from collections.abc import Awaitable, Callable
from fractions import Fraction
from typing import Any

import av
from aiortc import MediaStreamTrack, RTCRtpReceiver, RTCRtpSender, RTCRtpTransceiver
from aiortc.rtp import RtpPacket

from voice_server.audio.codecs import G722, OPUS, PCMA, PCMU, Codec, Encoder
from voice_server.audio.frames import FRAME_SECONDS, Frame

CODECS = {codec.name.lower(): codec for codec in (OPUS, G722, PCMU, PCMA)}


class EncodedTrack(MediaStreamTrack):
    """A track of encoded packets, which spares aiortc a thread hop and a loop over every sample.

    `next_frame` sets the pace: aiortc sends whatever it is given at once.
    """

    kind = "audio"

    def __init__(self, codec: Codec, next_frame: Callable[[], Awaitable[Frame]]) -> None:
        super().__init__()
        self._clock_rate, self._encoder, self._next_frame = codec.clock_rate, Encoder(codec), next_frame
        self._origin: float | None = None

    async def recv(self) -> "av.Packet[Any]":
        frame = await self._next_frame()
        if self._origin is None:
            self._origin = frame.at
        packet: av.Packet[Any] = av.Packet(self._encoder.encode(frame.samples))
        packet.time_base = Fraction(1, self._clock_rate)
        packet.pts = round((frame.at - self._origin) / FRAME_SECONDS) * round(
            self._clock_rate * FRAME_SECONDS
        )
        return packet


def use_only(codec: Codec, transceiver: RTCRtpTransceiver) -> None:
    known = RTCRtpSender.getCapabilities("audio").codecs
    transceiver.setCodecPreferences([each for each in known if each.name.lower() == codec.name.lower()])


class _Diversion:
    """Stands in for a receiver's jitter buffer."""

    def __init__(self, take: Callable[[RtpPacket], None]) -> None:
        self._take = take

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[object]]:
        self._take(packet)
        return False, []


def divert(receiver: RTCRtpReceiver, take: Callable[[RtpPacket], None] = lambda packet: None) -> None:
    """Send the receiver's packets to `take`, so that aiortc neither queues nor decodes them."""
    receiver._RTCRtpReceiver__jitter_buffer = _Diversion(take)  # type: ignore[attr-defined]

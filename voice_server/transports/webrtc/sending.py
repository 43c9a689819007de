"""Sends frames as Opus packets, which spares aiortc a thread hop and a loop over every sample."""

from collections.abc import Awaitable, Callable
from fractions import Fraction
from typing import Any

import av
from aiortc import MediaStreamTrack

from voice_server.audio.frames import FRAME_SECONDS, Frame, to_pcm16

BITS_PER_SECOND = 40_000


class OpusTrack(MediaStreamTrack):
    """`next_frame` sets the pace: aiortc sends whatever it is given at once."""

    kind = "audio"

    def __init__(self, rate: int, next_frame: Callable[[], Awaitable[Frame]]) -> None:
        super().__init__()
        self._rate, self._next_frame = rate, next_frame
        self._encoder = av.CodecContext.create("libopus", "w")
        self._encoder.format, self._encoder.layout, self._encoder.sample_rate = "s16", "mono", rate
        self._encoder.bit_rate = BITS_PER_SECOND
        self._encoder.options = {"application": "audio", "compression_level": "5"}
        self._origin: float | None = None

    async def recv(self) -> "av.Packet[Any]":
        frame = await self._next_frame()
        if self._origin is None:
            self._origin = frame.at
        audio = av.AudioFrame.from_ndarray(to_pcm16(frame.samples)[None], "s16", "mono")
        audio.sample_rate = self._rate
        (packet,) = self._encoder.encode(audio)
        packet.time_base = Fraction(1, self._rate)
        packet.pts = round((frame.at - self._origin) / FRAME_SECONDS) * len(frame.samples)
        return packet

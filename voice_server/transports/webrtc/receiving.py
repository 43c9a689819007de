"""Takes the place of aiortc's receive buffer, which holds back 80 ms and stalls after a lost packet."""

from collections.abc import Callable
from contextlib import suppress

import av
from aiortc import RTCRtpReceiver
from aiortc.rtp import RtpPacket

from voice_server.audio.convert import Converter
from voice_server.audio.frames import Samples, silence
from voice_server.audio.inlet import STARVED_SECONDS

CLOCK_RATE = 48_000
CONCEALED = round(0.12 * CLOCK_RATE)  # a longer guess sounds worse than silence
RESTART_DISTANCE = 100  # a packet this far behind is a new stream, not a late packet


class Discard:
    """For tracks that nobody reads: they are neither decoded nor queued."""

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[object]]:
        return False, []

    def attach(self, receiver: RTCRtpReceiver) -> None:
        receiver._RTCRtpReceiver__jitter_buffer = self  # type: ignore[attr-defined]


class OpusReceiver(Discard):
    """Packets in order are delivered at once. One that skips ahead waits for a single further packet."""

    def __init__(self, rate: int, deliver: Callable[[Samples], None]) -> None:
        self._rate, self._deliver = rate, deliver
        self._converter = Converter(rate)
        self._decoder = av.CodecContext.create("libopus", "r")
        self._decoder.format, self._decoder.layout, self._decoder.sample_rate = "s16", "mono", CLOCK_RATE
        self._next: tuple[int, int] | None = None  # sequence number and timestamp
        self._early: RtpPacket | None = None
        self._mode = b""

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[object]]:
        if -RESTART_DISTANCE < self._ahead(packet) < 0:
            return False, []
        if self._ahead(packet) and not self._early:
            self._early = packet
            return False, []
        waiting = {p.sequence_number: p for p in (self._early, packet) if p}
        self._early = None
        for ready in sorted(waiting.values(), key=self._ahead):
            self._play(ready)
        return False, []

    def _ahead(self, packet: RtpPacket) -> int:
        return (packet.sequence_number - self._next[0] + 2**15) % 2**16 - 2**15 if self._next else 0

    def _play(self, packet: RtpPacket) -> None:
        missing = (packet.timestamp - self._next[1]) % 2**32 if self._next else 0
        if missing < STARVED_SECONDS * CLOCK_RATE:  # the inlet has already filled a longer gap
            self._conceal(missing)
        if length := self._decode(packet.payload):
            # A packet that is only its first byte, less the frame count, asks libopus for its best guess.
            self._mode = bytes([packet.payload[0] & 0xFC])
        self._next = (packet.sequence_number + 1, packet.timestamp + length)

    def _conceal(self, missing: int) -> None:
        made = 0
        while made < min(missing, CONCEALED) and (length := self._decode(self._mode)):
            made += length
        if missing > made:
            self._deliver(silence((missing - made) * self._rate // CLOCK_RATE))

    def _decode(self, payload: bytes) -> int:
        length = 0
        with suppress(av.FFmpegError):  # a broken packet is concealed like a lost one
            for frame in self._decoder.decode(av.Packet(payload)) if payload else ():
                length += frame.samples
                self._deliver(self._converter.convert_frame(frame))
        return length

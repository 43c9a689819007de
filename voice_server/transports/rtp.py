"""Turns RTP packets into audio, without the 80 ms that an ordinary jitter buffer holds back."""

from collections.abc import Callable

import numpy as np
from aiortc.rtp import RtpPacket

from voice_server.audio.codecs import OPUS, Codec, Decoder
from voice_server.audio.frames import Samples, silence
from voice_server.audio.input import STARVED_SECONDS

CONCEALED_SECONDS = 0.12  # a longer guess sounds worse than silence
RESTART_DISTANCE = 100  # a packet this far behind is a new stream, not a late packet


class RtpReceiver:
    """Reorders and decodes RTP packets, and conceals those that are lost.

    Packets in order are delivered at once. One that skips ahead waits for a single further packet.
    """

    def __init__(self, codec: Codec, rate: int, deliver: Callable[[Samples], None]) -> None:
        self._codec, self._rate, self._deliver = codec, rate, deliver
        self._decoder = Decoder(codec, rate)
        self._next: tuple[int, int] | None = None  # sequence number and timestamp
        self._early: RtpPacket | None = None
        self._last_payload, self._last_audio = b"", silence(0)

    def add(self, packet: RtpPacket) -> None:
        if -RESTART_DISTANCE < self._ahead(packet) < 0:
            return
        if self._ahead(packet) and not self._early:
            self._early = packet
            return
        waiting = {p.sequence_number: p for p in (self._early, packet) if p}
        self._early = None
        for ready in sorted(waiting.values(), key=self._ahead):
            self._play(ready)

    def _ahead(self, packet: RtpPacket) -> int:
        return (packet.sequence_number - self._next[0] + 2**15) % 2**16 - 2**15 if self._next else 0

    def _play(self, packet: RtpPacket) -> None:
        missing = (packet.timestamp - self._next[1]) % 2**32 if self._next else 0
        if 0 < missing < STARVED_SECONDS * self._codec.clock_rate:  # AudioInput fills a longer gap
            self._conceal(missing)
        audio, ticks = self._decoder.decode(packet.payload)
        if ticks:  # a broken packet is concealed like a lost one
            self._last_payload, self._last_audio = packet.payload, audio
            self._deliver(audio)
        self._next = (packet.sequence_number + 1, packet.timestamp + ticks)

    def _conceal(self, missing: int) -> None:
        length = missing * self._rate // self._codec.clock_rate
        guess = self._guess(min(length, round(CONCEALED_SECONDS * self._rate)))
        self._deliver(np.concatenate([guess, silence(max(length - len(guess), 0))]))

    def _guess(self, length: int) -> Samples:
        if self._codec is not OPUS:
            return np.resize(self._last_audio, length) * np.linspace(1, 0.3, length, dtype=np.float32)
        # A packet that is only its first byte, less the frame count, asks libopus for its best guess.
        request, guess = bytes(byte & 0xFC for byte in self._last_payload[:1]), silence(0)
        while len(guess) < length and len(more := self._decoder.decode(request)[0]):
            guess = np.concatenate([guess, more])
        return guess

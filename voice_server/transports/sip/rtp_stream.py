"""The audio and the keys (RFC 4733) of one SIP call, on a UDP port of its own."""

import asyncio
import secrets
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from aiortc.rtp import RtpPacket, is_rtcp

from voice_server.audio.codecs import Encoder
from voice_server.audio.frames import CALLER_RATE, FRAME_SECONDS, Frame, Samples
from voice_server.token_bucket import TokenBucket
from voice_server.transports.ports import bound_socket
from voice_server.transports.rtp import RtpReceiver

from .terms import Terms

KEY_CODES = "0123456789*#ABCD"
FRAME_TICKS = 160
KEY_FRAMES, KEY_VOLUME, KEY_END = 8, 10, 0x80
LARGEST_PACKET = 2048


class RtpStream:
    """Packets are taken from the address in the terms or, behind NAT, from the one that signals."""

    def __init__(
        self,
        host: str,
        peer: str,
        hear: Callable[[Samples], None],
        press: Callable[[str], None],
        *,
        rate: int = CALLER_RATE,
        ports: tuple[int, int] | None = None,
    ) -> None:
        self.terms: Terms | None = None
        self.on_packet: Callable[[], None] = lambda: None
        self._peer, self._hear, self._press, self._rate = peer, hear, press, rate
        self._socket = bound_socket(host, ports, even=True)  # the other end sends RTCP to the next port up
        self.port: int = self._socket.getsockname()[1]
        self._allowance = TokenBucket(300, 1000)
        self._destination: tuple[str, int] | None = None
        self._encoder: Encoder | None = None
        self._receiving: tuple[int, RtpReceiver] | None = None  # for one SSRC
        self._keys_seen: deque[tuple[int, int]] = deque(maxlen=32)
        self._ssrc, self._sequence, self._origin = (secrets.randbits(bits) for bits in (32, 15, 31))
        self._timestamp, self._keying = self._origin, False

    def agree(self, terms: Terms) -> None:
        if not self.terms:
            asyncio.get_running_loop().add_reader(self._socket, self._read)
        if not self.terms or terms.codec is not self.terms.codec:
            self._encoder, self._receiving = Encoder(terms.codec), None
        self.terms, self._destination = terms, terms.address

    def send(self, frame: Frame) -> None:
        self._timestamp = self._origin + round(frame.at / FRAME_SECONDS) * FRAME_TICKS
        if self.terms and self._encoder and not self.terms.on_hold and not self._keying:
            self._send(self.terms.payload_type, self._timestamp, self._encoder.encode(frame.samples))

    async def send_key(self, key: str, key_type: int) -> None:
        began, self._keying = self._timestamp + FRAME_TICKS, True
        try:
            for frames in range(1, KEY_FRAMES + 1):
                flags = KEY_VOLUME | KEY_END * (last := frames == KEY_FRAMES)
                payload = struct.pack("!BBH", KEY_CODES.index(key), flags, frames * FRAME_TICKS)
                for _ in range(3 if last else 1):
                    self._send(key_type, began, payload, marker=frames == 1)
                await asyncio.sleep(FRAME_SECONDS)
        finally:
            self._keying = False

    def close(self) -> None:
        self.on_packet = lambda: None  # its owner's method, by which each would keep the other
        if self._socket.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()

    def _send(self, payload_type: int, timestamp: int, payload: bytes, *, marker: bool = False) -> None:
        self._sequence = (self._sequence + 1) % 2**16
        packet = RtpPacket(payload_type, marker, self._sequence, timestamp % 2**32, self._ssrc, payload)
        with suppress(OSError):  # as good as lost on the way
            if self._destination:
                self._socket.sendto(packet.serialize(), self._destination)

    def _read(self) -> None:
        try:
            data, (host, port, *_) = self._socket.recvfrom(LARGEST_PACKET)
            if not self.terms or host not in (self.terms.address[0], self._peer) or is_rtcp(data):
                return
            packet = RtpPacket.parse(data)
        except (OSError, ValueError, struct.error):
            return
        if self._allowance.spend():
            if not self._receiving and host != self.terms.address[0]:
                self._destination = host, port
            self.on_packet()
            self._take(packet, self.terms)

    def _take(self, packet: RtpPacket, terms: Terms) -> None:
        if packet.payload_type == terms.payload_type:
            if not self._receiving or self._receiving[0] != packet.ssrc:
                self._receiving = packet.ssrc, RtpReceiver(terms.codec, self._rate, self._hear)
            self._receiving[1].add(packet)
        elif packet.payload_type == terms.key_type and len(packet.payload) >= 4:
            # All packets of one press have its timestamp, and any of them may be the first to come.
            press = packet.timestamp, packet.payload[0]
            if press not in self._keys_seen and press[1] < len(KEY_CODES):
                self._keys_seen.append(press)
                self._press(KEY_CODES[press[1]])

"""The codecs of phone lines, WebRTC and sockets, on FFmpeg."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import av
import numpy as np

from voice_server.audio.convert import Converter, Decimator
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, FRAME_SECONDS, Samples, silence, to_pcm16

OPUS_BITS_PER_SECOND = 40_000
SETTLING_FRAMES = 15
RESAMPLING_SECONDS = 0.003  # more than the resampler holds back, so that every frame comes out whole


@dataclass(frozen=True)
class Codec:
    """An audio codec, with its names in SDP and FFmpeg and its RTP parameters."""

    name: str  # as in SDP
    ffmpeg: str
    rate: int
    clock_rate: int  # of RTP's timestamps
    delay_ms: float  # how long it holds sound back, in and out together
    payload_type: int | None = None
    sample_bytes: int = 1


OPUS = Codec("opus", "libopus", AGENT_RATE, 48_000, 9.0)
G722 = Codec("G722", "g722", 16_000, 8000, 6.0, 9)
PCMU = Codec("PCMU", "pcm_mulaw", 8000, 8000, 5.0, 0)
PCMA = Codec("PCMA", "pcm_alaw", 8000, 8000, 5.0, 8)
PCM_16K = Codec("L16", "pcm_s16le", 16_000, 16_000, 3.0, sample_bytes=2)
PCM_24K = Codec("L16", "pcm_s16le", 24_000, 24_000, 1.0, sample_bytes=2)


class Encoder:
    """Encodes each of the agent's frames as one 20 ms packet."""

    def __init__(self, codec: Codec) -> None:
        self._rate, self._converter = codec.rate, Converter(codec.rate)
        self._waiting = silence(0 if codec.rate == AGENT_RATE else round(RESAMPLING_SECONDS * codec.rate))
        self._context = _context(codec, "w", codec.rate)
        self._is_opus, self._silent_frames, self._packet = codec is OPUS, 0, b""
        if codec is OPUS:
            self._context.bit_rate = OPUS_BITS_PER_SECOND
            # At this rate "audio" codes speech in the same way, and holds it back for 4 ms more.
            self._context.options = {"application": "lowdelay", "compression_level": "3"}

    def encode(self, samples: Samples) -> bytes:
        """Return the packet for one frame.

        Half of a call is silence. Once Opus has settled, its silent packets are alike, so the last is reused.
        """
        self._silent_frames = 0 if not self._is_opus or samples.any() else self._silent_frames + 1
        if self._silent_frames <= SETTLING_FRAMES:
            self._packet = self._encode(samples)
        return self._packet

    def _encode(self, samples: Samples) -> bytes:
        if self._rate != AGENT_RATE:
            audio = np.concatenate([self._waiting, self._converter.convert(samples, AGENT_RATE)])
            samples, self._waiting = np.split(audio, [round(self._rate * FRAME_SECONDS)])
        frame = av.AudioFrame.from_ndarray(to_pcm16(samples)[None], "s16", "mono")
        frame.sample_rate = self._rate
        return b"".join(map(bytes, self._context.encode(frame)))


class Decoder:
    """Decodes a stream of packets to mono audio at `rate`."""

    def __init__(self, codec: Codec, rate: int) -> None:
        self._codec, self._converter = codec, Converter(rate)
        self._context = _context(codec, "r", codec.clock_rate if codec is OPUS else codec.rate)
        self._split_sample = b""
        self._decimator = (
            Decimator(codec.clock_rate // rate) if codec is OPUS and rate == CALLER_RATE else None
        )

    def decode(self, payload: bytes) -> tuple[Samples, int]:
        """Return a packet's audio and its length in the codec's clock ticks. A broken packet has neither."""
        payload = self._split_sample + payload
        whole = len(payload) - len(payload) % self._codec.sample_bytes
        payload, self._split_sample = payload[:whole], payload[whole:]
        pieces, ticks = [silence(0)], 0
        with suppress(av.FFmpegError):
            for frame in self._context.decode(av.Packet(payload)) if payload else ():
                ticks += frame.samples * self._codec.clock_rate // frame.sample_rate
                pieces.append(self._converted(frame))
        return np.concatenate(pieces), ticks

    def _converted(self, frame: av.AudioFrame) -> Samples:
        if not self._decimator:
            return self._converter.convert_frame(frame)
        plane: Any = frame.planes[0]  # a buffer, which its stubs do not say
        return self._decimator.convert(np.frombuffer(plane, np.int16, frame.samples) * np.float32(1 / 32768))


def _context(codec: Codec, mode: str, rate: int) -> av.AudioCodecContext:
    context = cast(av.AudioCodecContext, av.CodecContext.create(codec.ffmpeg, "w" if mode == "w" else "r"))
    context.format, context.layout, context.sample_rate = "s16", "mono", rate
    return context

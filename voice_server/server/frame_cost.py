"""Estimates what it costs this machine to move one call's audio, from its speed at the Opus codec."""

import time

import av
import numpy as np

RATE, FRAME, FRAMES, ROUNDS = 48_000, 960, 10, 5
CALL_IN_CODECS = 3.0  # all that a call does for a frame, in units of encoding and decoding that frame


def frame_share() -> float:
    """Return the share of one core that a call takes apart from its models, by the best of several times."""
    encoder, decoder = av.CodecContext.create("libopus", "w"), av.CodecContext.create("libopus", "r")
    for codec in (encoder, decoder):
        codec.format, codec.layout, codec.sample_rate = "s16", "mono", RATE
    noise = np.random.default_rng(0).integers(-3000, 3000, (1, FRAME), np.int16)
    frame = av.AudioFrame.from_ndarray(noise, "s16", "mono")
    frame.sample_rate = RATE

    def seconds() -> float:
        since = time.perf_counter()
        for _ in range(FRAMES):
            for packet in encoder.encode(frame):
                decoder.decode(packet)
        return time.perf_counter() - since

    return CALL_IN_CODECS * min(seconds() for _ in range(ROUNDS)) / (FRAMES * FRAME / RATE)

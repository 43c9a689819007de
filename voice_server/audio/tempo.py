"""Speech made quicker or slower, at the same pitch."""

from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from voice_server.audio.frames import Samples, silence


def at_speed(samples: Samples, rate: int, speed: float) -> Samples:
    if speed == 1 or not len(samples):
        return samples
    graph = av.filter.Graph()
    graph.threads = 1  # its own would stay until the cycle collector runs
    source = graph.add_abuffer(format="flt", sample_rate=rate, layout="mono", time_base=Fraction(1, rate))
    graph.link_nodes(source, graph.add("atempo", f"{speed:.3f}"), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32)[None], "flt", "mono")
    frame.sample_rate, frame.pts = rate, 0
    graph.push(frame)
    graph.push(None)
    pieces = [silence(0)]
    with suppress(EOFError):
        while True:
            pieces.append(graph.pull().to_ndarray()[0].astype(np.float32))
    return np.concatenate(pieces)

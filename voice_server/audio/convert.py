"""Changes the sample rate, layout or speed of audio, with FFmpeg's filters."""

from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np

from voice_server.audio.frames import Samples, silence

REACH, PASSED = 16, 0.95  # of a decimator's filter: new samples to each side, and the share of the new band


class Converter:
    """Converts a stream of audio, of any layout, sample type and rate, to mono at one rate.

    It uses FFmpeg's resampler, which holds back 1 ms where soxr's stream holds back 20 to 30.
    """

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._source: tuple[str, str, int] | None = None
        self._resampler: av.AudioResampler | None = None

    def convert(self, samples: Samples, rate: int) -> Samples:
        if not len(samples):
            return silence(0)
        if rate == self._rate and not self._resampler:
            return np.array(samples, np.float32)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32)[None], "flt", "mono")
        frame.sample_rate = rate
        return self.convert_frame(frame)

    def convert_frame(self, frame: av.AudioFrame) -> Samples:
        source = (frame.format.name, frame.layout.name, frame.sample_rate)
        tail = silence(0)
        if self._resampler is None or source != self._source:
            tail = self.flush()
            # Channels are averaged here: FFmpeg's own downmix can exceed full scale.
            # A graph's own threads would stay until the cycle collector runs.
            self._resampler = av.AudioResampler("flt", frame.layout, self._rate, threads=1)
            self._source = source
        frame.pts = None
        return np.concatenate([tail, _mono(self._resampler.resample(frame))])

    def flush(self) -> Samples:
        """Return the audio that the filter still holds. The next input starts a new stream."""
        resampler, self._resampler = self._resampler, None
        return _mono(resampler.resample(None) if resampler else [])


class Decimator:
    """Lowers a stream's rate by a whole factor. For one packet, it costs less than a `Converter`."""

    def __init__(self, factor: int) -> None:
        times = np.arange(-REACH * factor, REACH * factor + 1) / factor
        taps = np.sinc(PASSED * times) * np.kaiser(len(times), 7)
        self._factor, self._taps = factor, (taps / taps.sum()).astype(np.float32)
        self._held = silence(len(taps) - 1)

    def convert(self, samples: Samples) -> Samples:
        audio, factor = np.concatenate([self._held, samples]), self._factor
        count = (len(audio) - len(self._taps)) // factor + 1
        windows = np.ndarray((count, len(self._taps)), np.float32, audio.data, 0, (4 * factor, 4))
        self._held = audio[count * factor :]
        converted: Samples = np.einsum("ij,j", windows, self._taps)
        return converted


def _mono(frames: list[av.AudioFrame]) -> Samples:
    pieces = [silence(0)]
    for frame in frames:
        channels = frame.layout.nb_channels
        plane: Any = frame.planes[0]  # a buffer, which its stubs do not say
        samples = np.frombuffer(plane, np.float32, frame.samples * channels)
        pieces.append(samples.reshape(-1, channels).mean(axis=1) if channels > 1 else samples)
    return np.concatenate(pieces)


def at_speed(samples: Samples, rate: int, speed: float) -> Samples:
    """Return the audio `speed` times as fast, at the same pitch."""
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

"""Measures what batching would save: two calls' work in one run of each model, against two runs.

The Whisper graphs take one call at a time, so their batch is imitated by giving them twice the rows. That
shares the weights as a batch would. The vocoder takes a real batch.
"""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np

from models.onnx_session import open_session
from models.piper.voice import VOCODER
from models.whisper.model import Stop
from models.whisper.onnx_runtime import OnnxRuntime
from models.whisper.vocabulary import Vocabulary
from voice_server.audio.frames import Samples
from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

ROUNDS = 30
WINDOW_FRAMES, PROMPT_TOKENS = 300, 4  # of Whisper's shortest window, and of a step that checks a draft
CHUNK_FRAMES, LATENT_CHANNELS = 52, 192  # of a middling chunk of speech, with its overlap


def noise(shape: tuple[int, ...]) -> Samples:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def report(name: str, run: Callable[[int], object]) -> None:
    """Print the times of `run` for one call and for two. They take turns, so that drift hits both alike."""
    times: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(ROUNDS):
        for calls, seconds in times.items():
            since = time.perf_counter()
            run(calls)
            seconds.append(time.perf_counter() - since)
    one, two = (1000 * median(seconds) for seconds in times.values())
    print(
        f"{name}: {one:.1f} ms for one call, and {two:.1f} for two, which is {two / one / 2:.2f} of two runs"
    )


def main() -> None:
    settings = Settings()
    with closing(Scheduler()) as scheduler:
        whisper, piper = (
            Path(load_plugin(kind, name)(settings, scheduler).files()[0].fetch())
            for kind, name in (("recogniser", "whisper"), ("synthesiser", "piper"))
        )
    runtime = OnnxRuntime(whisper, vocabulary := Vocabulary(whisper), scheduler.threads)
    report("encoder", lambda calls: runtime.encode(noise((runtime.mels, calls * WINDOW_FRAMES)), Stop()))
    audio = runtime.encode(noise((runtime.mels, WINDOW_FRAMES)), Stop())[0]
    start = [vocabulary.special("startoftranscript")] * PROMPT_TOKENS
    report("decoder step", lambda calls: runtime.decode(audio, calls * start, 1, [], lambda _: True))
    vocoder = open_session(piper / VOCODER, scheduler.threads)
    name = vocoder.get_inputs()[0].name
    report("vocoder", lambda calls: vocoder.run(None, {name: noise((calls, LATENT_CHANNELS, CHUNK_FRAMES))}))


if __name__ == "__main__":
    main()

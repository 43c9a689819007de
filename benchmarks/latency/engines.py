"""Times each model alone, with no call."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, closing
from typing import Any

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import CALLER_RATE
from voice_server.engines.engines import Engines
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import RATE

from . import script
from .clips import Clip
from .trials import Trial

MEANING = (
    "Each model alone. Detection is for a second of audio, and recognition for a whole clip in one pass."
)


async def time_engines(
    settings: Settings, clips: Sequence[Clip], count: int, on_trial: Callable[[Trial], None]
) -> None:
    engines = Engines.chosen_by(settings)
    engines.fetch()
    async with engines.running():
        for number in range(count):
            clip, text = clips[number % len(clips)], script.TURNS[number % len(script.TURNS)]
            trial = {"clip": clip.name} | await _hear(engines, clip)
            messages = [
                {"role": "system", "content": "Answer in one sentence."},
                {"role": "user", "content": text},
            ]
            with closing(engines.chat_model.open()) as chat:
                first, whole, pieces = await _timed(chat.reply(messages))
            trial |= {
                "first_token_ms": first,
                "ten_more_tokens_ms": round(10 * (whole - first) / max(pieces - 1, 1), 1),
            }
            first, whole, _ = await _timed(engines.synthesiser.speak(text, settings.voice))
            on_trial(trial | {"first_audio_ms": first, "whole_sentence_ms": whole})


async def _hear(engines: Engines, clip: Clip) -> Trial:
    converter, size = Converter(CALLER_RATE), engines.detector.window
    audio = np.concatenate([converter.convert(clip.audio, RATE), converter.flush()])
    detection, began = engines.detector.open(), time.perf_counter()
    for window in audio[: len(audio) // size * size].reshape(-1, 1, size):
        await detection.score(window)
    detected = time.perf_counter()
    with closing(engines.recogniser.open("en")) as recognition:
        recognition.feed(audio)
        await recognition.flush()
    return {
        "detection_ms": round(1000 * (detected - began) * CALLER_RATE / len(audio), 1),
        "recognition_ms": round(1000 * (time.perf_counter() - detected), 1),
    }


async def _timed(pieces: AsyncGenerator[Any]) -> tuple[float, float, int]:
    """Return the milliseconds to the first piece and to the last, and the number of pieces."""
    began = time.perf_counter()
    async with aclosing(pieces):
        times = [round(1000 * (time.perf_counter() - began), 1) async for _ in pieces] or [0.0]
    return times[0], times[-1], len(times)

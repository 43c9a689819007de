"""Listens to recorded turns as a call would, and notes what was known at each pause."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.files import read_audio
from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.engines.engines import Engines
from voice_server.listening import end_of_turn
from voice_server.listening.activity import Activity, TurnSound
from voice_server.listening.detection import PreRoll
from voice_server.listening.predictor import PAUSE_SECONDS
from voice_server.settings import Settings

SPEECH_RMS, ROOM_RMS, NOISE_RMS = 0.05, 0.0003, 0.016


@dataclass
class Example:
    """What was known at one pause in a recorded turn, and whether more speech followed."""

    clip: str
    speaker: str
    noisy: bool
    text: str
    features: dict[str, float]
    ending: tuple[str, Samples]
    earlier_pauses: list[float]
    pause: float | None = None  # how long it lasted, unless the turn was over


def clips(corpus: Path) -> Iterator[tuple[dict[str, Any], Samples, bool]]:
    rows = [json.loads(line) for line in (corpus / "manifest.jsonl").read_text("utf-8-sig").splitlines()]
    beds = [read_audio(corpus / row["file"], CALLER_RATE) for row in rows if row["kind"] == "noise"]
    for index, row in enumerate(row for row in rows if row["kind"] == "turn"):
        audio = read_audio(corpus / row["file"], CALLER_RATE)
        speech = audio[round(row["speech_start_s"] * CALLER_RATE) : round(row["speech_end_s"] * CALLER_RATE)]
        audio = np.pad(audio * SPEECH_RMS / np.std(speech), CALLER_RATE)
        yield row, audio + np.random.default_rng(index).normal(0, ROOM_RMS, len(audio)).astype("f"), False
        if beds:
            bed = np.resize(beds[index % len(beds)], len(audio))
            yield row, audio + bed * NOISE_RMS / np.std(bed), True


async def examples_in(engines: Engines, row: dict[str, Any], audio: Samples, noisy: bool) -> list[Example]:
    size = engines.detector.window
    windows = audio[: len(audio) // size * size].reshape(-1, size)
    activity, recognition, pre_roll = Activity(), engines.recogniser.open("en"), PreRoll()
    sound: TurnSound | None = None
    examples: list[Example] = []
    for window, chance in zip(windows, await engines.detector.open().score(windows), strict=True):
        change = activity.read(window, chance)
        if change and change.speaking:
            sound = sound or TurnSound(change.since / CALLER_RATE)
            if sound.silent_since is not None:
                examples[-1].pause = change.since / CALLER_RATE - sound.silent_since
            sound.resume(change.since / CALLER_RATE)
            recognition.feed(pre_roll.take())
        if sound:
            sound.add(window, chance)
        if activity.speaking or change:
            recognition.feed(window)
        else:
            pre_roll.keep(window)
        if sound and change and not change.speaking:
            sound.pause(change.since / CALLER_RATE)
            words = await recognition.flush()
            detected = await engines.turn_detector.finished(sound.audio()) if engines.turn_detector else None
            earlier = [each.pause for each in examples if each.pause and each.pause >= PAUSE_SECONDS[0]]
            found = end_of_turn.features(words, sound, detected)
            assert words.ending
            speaker = row.get("speaker") or ""
            examples.append(Example(row["file"], speaker, noisy, words.text, found, words.ending, earlier))
            if change.since / CALLER_RATE > 1 + row["speech_end_s"] - 0.15:
                break
    return examples


async def collect(corpus: Path, smart_turn: Path | None) -> list[Example]:
    detector = "smart-turn" if smart_turn else None
    engines = Engines.chosen_by(Settings(turn_detector=detector, turn_detector_model=smart_turn))
    for engine in (engines.detector, engines.recogniser, engines.turn_detector):
        if engine:
            for files in engine.files():
                files.fetch()
            await engine.start()
    return [example for clip in clips(corpus) for example in await examples_in(engines, *clip)]

"""Listens to recorded turns as a call would, and notes what was known at each pause."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.files import read_audio
from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.engines.engines import Engines
from voice_server.listening.activity import Activity, TurnSound
from voice_server.listening.breaths import Breaths
from voice_server.listening.detection import PreRoll
from voice_server.listening.end_of_turn.features import features
from voice_server.listening.end_of_turn.predictor import PAUSE_SECONDS
from voice_server.settings import Settings

SPEECH_RMS, ROOM_RMS, NOISE_RMS = 0.05, 0.0003, 0.016
SPEEDS = (0.9, 1.1)  # which also shift the pitch, so that a copy is like another speaker
FAIR_PAUSE_SECONDS = 1.5  # after a longer one, a person would have answered too
END_SECONDS = 0.15  # a pause that begins this near the labelled end is the end


@dataclass
class Recording:
    """One copy of a recorded turn, with a second of the line's own sound at each end."""

    row: dict[str, Any]
    copy: str  # "clean", "resampled" or "noisy"
    audio: Samples
    end: float


@dataclass
class Example:
    """What was known at one pause in a recorded turn, and whether more speech followed."""

    clip: str
    speaker: str
    copy: str
    is_fair: bool
    in_noise: bool
    text: str
    features: dict[str, float]
    ending: tuple[str, Samples]
    earlier_pauses: list[float]
    breaths: list[float] = field(default_factory=list)  # how far into the pause each was heard
    pause: float | None = None  # until more speech was noticed, unless the turn was over


def recordings(corpus: Path) -> Iterator[Recording]:
    rows = [json.loads(line) for line in (corpus / "manifest.jsonl").read_text("utf-8-sig").splitlines()]
    beds = [read_audio(corpus / row["file"], CALLER_RATE) for row in rows if row["kind"] == "noise"]
    for index, row in enumerate(row for row in rows if row["kind"] == "turn"):
        audio, end = read_audio(corpus / row["file"], CALLER_RATE), 1 + row["speech_end_s"]
        speech = audio[round(row["speech_start_s"] * CALLER_RATE) : round(row["speech_end_s"] * CALLER_RATE)]
        audio = np.pad(audio * SPEECH_RMS / np.std(speech), (CALLER_RATE, 2 * CALLER_RATE))
        audio += np.random.default_rng(index).normal(0, ROOM_RMS, len(audio)).astype("f")
        yield Recording(row, "clean", audio, end)
        speed = SPEEDS[index % len(SPEEDS)]
        resampled = Converter(CALLER_RATE).convert(audio, round(speed * CALLER_RATE))
        yield Recording(row, "resampled", resampled, end / speed)
        if beds:
            bed = np.resize(beds[index % len(beds)], len(audio))
            yield Recording(row, "noisy", audio + bed * NOISE_RMS / np.std(bed), end)


async def examples_in(engines: Engines, recording: Recording) -> list[Example]:
    size, row, audio = engines.detector.window, recording.row, recording.audio
    windows = audio[: len(audio) // size * size].reshape(-1, size)
    is_fair = all(end - start <= FAIR_PAUSE_SECONDS for start, end in row.get("pauses") or [])
    activity, recognition, pre_roll, breaths = Activity(), engines.recogniser.open("en"), PreRoll(), Breaths()
    sound: TurnSound | None = None
    examples: list[Example] = []
    unfed: list[Samples] = []  # from a lull's second window on, which a call's final pass does not hear
    for index, chance in enumerate(await engines.detector.open().score(windows)):
        was_in_lull, window, now = activity.in_lull, windows[index], (index + 1) * size / CALLER_RATE
        if (change := activity.read(window, chance)) and change.speaking:
            sound = sound or TurnSound(change.since / CALLER_RATE, breaths.faintest)
            if sound.silent_since is not None:
                if sound.silent_since > recording.end - END_SECONDS:
                    break
                examples[-1].pause = now - sound.silent_since
            sound.resume(change.since / CALLER_RATE)
            unfed.append(pre_roll.take())
        if not sound:
            pre_roll.keep(window)
            breaths.note_ambient(activity.level)
            continue
        sound.add(window, chance, activity.level)
        if activity.speaking or change:
            unfed.append(window)
        else:
            pre_roll.keep(window)
            if breaths.hears(activity.level, now) and sound.silent_since:
                examples[-1].breaths.append(now - sound.silent_since)
        if activity.speaking and not (was_in_lull and activity.in_lull):
            recognition.feed(np.concatenate(unfed))
            unfed.clear()
        if change and not change.speaking:
            sound.pause(change.since / CALLER_RATE)
            breaths.begin_pause(activity.level)
            words = await recognition.flush()
            detected = await engines.turn_detector.finished(sound.audio()) if engines.turn_detector else None
            earlier = [each.pause for each in examples if each.pause and each.pause >= PAUSE_SECONDS[0]]
            assert words.ending
            about = (
                row["file"],
                row.get("speaker") or row["file"],
                recording.copy,
                is_fair,
                sound.hides_breaths,
            )
            examples.append(
                Example(*about, words.text, features(words, sound, detected), words.ending, earlier)
            )
    return examples


async def collect(corpus: Path, smart_turn: Path | None) -> list[Example]:
    detector = "smart-turn" if smart_turn else None
    engines = Engines.chosen_by(Settings(turn_detector=detector, turn_detector_model=smart_turn))
    for engine in (engines.detector, engines.recogniser, engines.turn_detector):
        if engine:
            for files in engine.files():
                files.fetch()
            await engine.start()
    return [example for each in recordings(corpus) for example in await examples_in(engines, each)]

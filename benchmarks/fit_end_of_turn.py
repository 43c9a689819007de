"""Fits the end-of-turn weights, and reports how they do on speakers whom the fit has not heard.

    python -m benchmarks.fit_end_of_turn CORPUS

CORPUS holds `manifest.jsonl`, whose rows of kind "turn" each name an audio file with one whole turn,
its `speaker`, `speech_start_s` and `speech_end_s`. Every pause inside a turn is an example of "more to
come", and its end an example of "finished". Rows of kind "noise" are mixed in for a second copy.
"""

import argparse
import json
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.listening import end_of_turn
from pipelines.listening.activity import Activity
from pipelines.listening.judge import PAUSE_SECONDS
from pipelines.listening.listener import RUN_UP
from pipelines.listening.turn_sound import TurnSound
from pipelines.presets import predictive_policy
from voice_server.audio.files import read_audio
from voice_server.audio.frames import CALLER_RATE, Samples, silence
from voice_server.engines.engines import Engines
from voice_server.settings import Settings
from voice_server.testing import run

FOLDS = 10
RIDGE = 3.0
SPEECH_RMS, ROOM_RMS, NOISE_RMS = 0.05, 0.0003, 0.016
FAIR_PAUSE_SECONDS = 1.5
EAGERNESS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass
class Example:
    clip: str
    speaker: str
    noisy: bool
    text: str
    features: dict[str, float]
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
    activity, recognition, run_up = Activity(), engines.recogniser.open("en"), silence(0)
    sound: TurnSound | None = None
    examples: list[Example] = []
    for window, chance in zip(windows, await engines.detector.open().score(windows), strict=True):
        change = activity.read(window, chance)
        if change and change.speaking:
            sound = sound or TurnSound(change.since / CALLER_RATE)
            sound.resume(change.since / CALLER_RATE)
            if examples:
                examples[-1].pause = sound.pauses[-1]
            recognition.feed(run_up)
            run_up = silence(0)
        if sound:
            sound.add(window, chance)
        if activity.speaking or change:
            recognition.feed(window)
        else:
            run_up = np.concatenate([run_up, window])[-RUN_UP:]
        if sound and change and not change.speaking:
            sound.pause(change.since / CALLER_RATE)
            text = (await recognition.flush()).text
            earlier = [pause for pause in sound.pauses if pause >= PAUSE_SECONDS[0]]
            found = end_of_turn.features(text, sound, earlier)
            if engines.turn_detector:
                finished = min(max(await engines.turn_detector.finished(sound.audio()), 0.01), 0.99)
                found["detector"] = math.log(finished / (1 - finished))
            examples.append(Example(row["file"], row.get("speaker") or "", noisy, text, found, earlier))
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


def fit(examples: Sequence[Example], names: Sequence[str]) -> dict[str, float]:
    """Ridge logistic regression, by Newton's method. A pause too short to be cut into teaches nothing."""
    examples = [e for e in examples if e.text and (e.pause is None or e.pause >= PAUSE_SECONDS[0])]
    inputs = np.array([[example.features[name] for name in names] for example in examples])
    more = np.array([example.pause is not None for example in examples])
    weights, ridge = np.zeros(len(names)), np.diag([RIDGE * (name != "bias") for name in names])
    for _ in range(20):
        chances = 1 / (1 + np.exp(-inputs @ weights))
        curvature = inputs.T * (chances * (1 - chances)) @ inputs + ridge
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - more) + ridge @ weights)
    return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}


def held_out_chances(examples: Sequence[Example], names: Sequence[str]) -> list[float]:
    folds = [zlib.crc32(example.speaker.encode()) % FOLDS for example in examples]
    fits = [fit([e for e, own in zip(examples, folds, strict=True) if own != k], names) for k in range(FOLDS)]
    return [end_of_turn.chance(e.features, fits[fold]) for e, fold in zip(examples, folds, strict=True)]


def report(examples: Sequence[Example], chances: Sequence[float], *, noisy: bool) -> None:
    unfair = {example.clip for example in examples if (example.pause or 0) > FAIR_PAUSE_SECONDS}
    pairs = zip(examples, chances, strict=True)
    scored = [(e, chance) for e, chance in pairs if e.noisy == noisy and e.text and e.clip not in unfair]
    ends = np.array([chance for e, chance in scored if e.pause is None])
    pauses = np.array([chance for e, chance in scored if (e.pause or 0) >= 0.3])
    area = np.mean(pauses[:, None] > ends)
    print(f"  {'noisy' if noisy else 'clean'}: {len(pauses)} pauses, {len(ends)} ends, ROC area {area:.2f}")
    for eagerness in EAGERNESS:
        wait = predictive_policy(eagerness).wait
        waits = [(e, wait(end_of_turn.doubt(e.text, chance, e.earlier_pauses))) for e, chance in scored]
        cut = len({e.clip for e, seconds in waits if (e.pause or 0) > seconds}) / len(ends)
        median = float(np.median([seconds for e, seconds in waits if e.pause is None]))
        fixed = len({e.clip for e, _ in waits if (e.pause or 0) > median}) / len(ends)
        print(f"    eagerness {eagerness:.2f}: waits {median:.2f} s, cuts {cut:.1%} (if fixed: {fixed:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--smart-turn", type=Path, help="its .onnx file, to fit the weights that use it too")
    parser.add_argument("--write", action="store_true", help="replace the weights that ship")
    options = parser.parse_args()
    examples = run(collect(options.corpus, options.smart_turn))
    plain = [name for name in examples[0].features if name != "detector"]
    variants = {"plain": plain} | ({"with_detector": [*plain, "detector"]} if options.smart_turn else {})
    weights = dict(end_of_turn.WEIGHTS)
    for variant, names in variants.items():
        weights[variant] = fit(examples, names)
        print(f"{variant}: {weights[variant]}")
        chances = held_out_chances(examples, names)
        for noisy in sorted({example.noisy for example in examples}):
            report(examples, chances, noisy=noisy)
    if options.write:
        end_of_turn.WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    main()

"""Fits the end-of-turn weights, and reports how they do on speakers whom the fit has not heard.

    python -m benchmarks.fit_end_of_turn CORPUS

CORPUS holds `manifest.jsonl`, whose rows of kind "turn" each name an audio file with one whole turn,
its `speaker`, `speech_start_s` and `speech_end_s`. Every pause inside a turn is an example of "more to
come", and its end an example of "finished". Rows of kind "noise" are mixed in for a second copy.
"""

import argparse
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.pauses import Example, collect
from pipelines.presets import predictive_policy
from voice_server.listening import end_of_turn
from voice_server.listening.predictor import PAUSE_SECONDS
from voice_server.testing import run

FOLDS = 10
RIDGE, HEAD_RIDGE, HEAD_SCALE = 3.0, 5000.0, 8.0
FAIR_PAUSE_SECONDS = 1.5
NOTICING_SECONDS = 0.05  # speech that resumes this close to the end of the wait is noticed too late
EAGERNESS = (0.0, 0.25, 0.5, 0.75, 1.0)


def informative(examples: Sequence[Example]) -> list[Example]:
    """Return the examples worth fitting on: those with words, and a pause long enough to be cut into."""
    return [e for e in examples if e.text and (e.pause is None or e.pause >= PAUSE_SECONDS[0])]


def folds(examples: Sequence[Example]) -> Iterator[tuple[list[Example], list[Example]]]:
    """Yield pairs of examples to fit on and to test on, which share no speaker."""
    for fold in range(FOLDS):
        held = {e.speaker for e in examples if zlib.crc32(e.speaker.encode()) % FOLDS == fold}
        if held:
            yield [e for e in examples if e.speaker not in held], [e for e in examples if e.speaker in held]


def fit_head(examples: Sequence[Example]) -> list[float]:
    """Fit a ridge regression on the encoder's state. Return the offset, and then the weights."""
    examples = informative(examples)
    states = np.array([example.ending[1] for example in examples], np.float64)
    more = np.array([example.pause is not None for example in examples], np.float64)
    scaled = (states - states.mean(axis=0)) / states.std(axis=0)
    gram = scaled.T @ scaled + HEAD_RIDGE * np.eye(states.shape[1])
    weights = HEAD_SCALE * np.linalg.solve(gram, scaled.T @ (more - more.mean())) / states.std(axis=0)
    return [round(float(value), 5) for value in (-weights @ states.mean(axis=0), *weights)]


def scored(examples: Sequence[Example], head: Sequence[float]) -> list[Example]:
    return [
        replace(e, features=e.features | {"encoder": end_of_turn.head_score(e.ending[1], head)})
        for e in examples
    ]


def fit(examples: Sequence[Example], names: Sequence[str]) -> dict[str, float]:
    """Fit a ridge logistic regression by Newton's method, on head scores for speakers new to the head."""
    examples = informative([e for rest, held in folds(examples) for e in scored(held, fit_head(rest))])
    inputs = np.array([[example.features[name] for name in names] for example in examples])
    more = np.array([example.pause is not None for example in examples])
    weights, ridge = np.zeros(len(names)), np.diag([RIDGE * (name != "bias") for name in names])
    for _ in range(20):
        chances = 1 / (1 + np.exp(-inputs @ weights))
        curvature = inputs.T * (chances * (1 - chances)) @ inputs + ridge
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - more) + ridge @ weights)
    return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}


def held_out(examples: Sequence[Example], names: Sequence[str]) -> list[tuple[Example, float]]:
    """Return each example with its chance of more speech, from a fit that never met its speaker."""
    chances = []
    for rest, held in folds(examples):
        weights = fit(rest, names)
        chances += [(e, end_of_turn.chance(e.features, weights)) for e in scored(held, fit_head(rest))]
    return chances


def report(chances: Sequence[tuple[Example, float]], *, noisy: bool) -> None:
    unfair = {e.clip for e, _ in chances if (e.pause or 0) > FAIR_PAUSE_SECONDS}
    chances = [(e, chance) for e, chance in chances if e.noisy == noisy and e.text and e.clip not in unfair]
    ends = np.array([chance for e, chance in chances if e.pause is None])
    pauses = np.array([chance for e, chance in chances if (e.pause or 0) >= 0.3])
    area = np.mean(pauses[:, None] > ends)
    print(f"  {'noisy' if noisy else 'clean'}: {len(pauses)} pauses, {len(ends)} ends, ROC area {area:.2f}")
    for eagerness in EAGERNESS:
        wait = predictive_policy(eagerness).wait
        waits = [(e, wait(end_of_turn.doubt(e.text, chance, e.earlier_pauses))) for e, chance in chances]
        median = float(np.median([seconds for e, seconds in waits if e.pause is None]))
        cut, fixed = _cut(waits) / len(ends), _cut([(e, median) for e, _ in waits]) / len(ends)
        print(f"    eagerness {eagerness:.2f}: waits {median:.2f} s, cuts {cut:.1%} (if fixed: {fixed:.1%})")


def _cut(waits: Sequence[tuple[Example, float]]) -> int:
    return len({e.clip for e, wait in waits if e.pause and e.pause + NOTICING_SECONDS > wait})


def fit_all(examples: Sequence[Example], *, write: bool) -> None:
    always = [name for name in examples[0].features if name not in end_of_turn.OPTIONAL]
    optional = ["encoder", *({"detector"} & examples[0].features.keys())]
    fitted = end_of_turn.FITTED
    fitted["heads"][examples[0].ending[0]] = fit_head(examples)
    for count in range(len(optional) + 1):
        for extra in combinations(optional, count):
            name, names = end_of_turn.variant(extra), [*always, *extra]
            fitted["weights"][name] = fit(examples, names)
            print(f"{name}: {fitted['weights'][name]}")
            chances = held_out(examples, names)
            for noisy in sorted({example.noisy for example in examples}):
                report(chances, noisy=noisy)
    if write:
        end_of_turn.WEIGHTS_FILE.write_text(json.dumps(fitted) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--smart-turn", type=Path, help="its .onnx file, to fit the weights that use it too")
    parser.add_argument("--write", action="store_true", help="replace the weights that ship")
    options = parser.parse_args()
    fit_all(run(collect(options.corpus, options.smart_turn)), write=options.write)


if __name__ == "__main__":
    main()

"""Fits the end-of-turn weights, and reports how they do on speakers whom the fit has not heard.

    python -m benchmarks.fit_end_of_turn CORPUS

CORPUS holds `manifest.jsonl`, whose rows of kind "turn" each name an audio file with one whole turn,
its `speaker`, `speech_start_s` and `speech_end_s`. Every pause inside a turn is an example of "more to
come", and its end an example of "finished". Rows of kind "noise" are mixed in for a further copy.
"""

import argparse
import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.pauses import Example, collect
from pipelines.presets import predictive_policy
from voice_server.floor.policy import Policy
from voice_server.listening.end_of_turn import features
from voice_server.listening.end_of_turn.predictor import PAUSE_SECONDS
from voice_server.listening.interruptions import plain_words
from voice_server.testing import run

FOLDS = 10
RIDGE, HEAD_RIDGE, HEAD_SCALE = 3.0, 10.0, 8.0
# The text model has learnt from far more turns than these recordings hold, so its weight is held near this.
TEXT_WEIGHT, TEXT_RIDGE = 0.3, 300.0
CUT_OFFS = 0.04  # of turns. People who ring an agent are cut off about twice as often as these speakers
BLUR_SECONDS = 0.03  # of each pause's length, so that no curve is chosen for just clearing one of them
MIDDLES, SLOPES = np.arange(-3, 2, 0.05), (2.0, 4.0, 8.0)
SURE_PERCENTILE = (
    95  # of the odds at the ends of turns, past which the wait is that for a broken-off sentence
)
EAGERNESS = (0.0, 0.25, 0.5, 0.75, 1.0)

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
Curve = tuple[float, float, float]


class Fit:
    """Fits on some of the examples, and scores all of them."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        self.more = np.array([example.pause is not None for example in examples])
        self.fold = np.array([zlib.crc32(example.speaker.encode()) % FOLDS for example in examples])
        self._is_long = np.array([(example.pause or 1) >= PAUSE_SECONDS[0] for example in examples])
        self._states = np.array([example.ending[1] for example in examples], np.float64)
        self._head_scores: dict[bytes, Numbers] = {}

    def head(self, known: Mask) -> Numbers:
        """Fit a ridge regression on the encoder's states. Return the offset, and then the weights."""
        states, more = self._states[known], self.more[known]
        scaled = (states - states.mean(axis=0)) / states.std(axis=0)
        gram = scaled @ scaled.T + HEAD_RIDGE * states.shape[1] * np.eye(len(states))
        weights = HEAD_SCALE * scaled.T @ np.linalg.solve(gram, more - more.mean()) / states.std(axis=0)
        return np.array([-weights @ states.mean(axis=0), *weights])

    def weights(self, names: Sequence[str], known: Mask) -> tuple[Numbers, Numbers]:
        """Fit a ridge logistic regression by Newton's method. Return its weights, and every log odds."""
        columns = [
            self._encoder(known) if n == "encoder" else [e.features[n] for e in self.examples] for n in names
        ]
        every = np.array(columns).T
        inputs, more = every[known & self._is_long], self.more[known & self._is_long]
        ridge = np.diag([{"bias": 0, "text": TEXT_RIDGE}.get(name, RIDGE) for name in names])
        weights = prior = np.array([TEXT_WEIGHT * (name == "text") for name in names])
        for _ in range(20):
            chances = 1 / (1 + np.exp(-inputs @ weights))
            curvature = inputs.T * (chances * (1 - chances)) @ inputs + ridge
            weights = weights - np.linalg.solve(
                curvature, inputs.T @ (chances - more) + ridge @ (weights - prior)
            )
        return weights, every @ weights

    def held_out(self, names: Sequence[str]) -> Numbers:
        """Return each example's log odds of more speech, from a fit that never met its speaker."""
        odds = np.zeros(len(self.examples))
        for fold in np.unique(self.fold):
            odds[self.fold == fold] = self.weights(names, self.fold != fold)[1][self.fold == fold]
        return odds

    def _encoder(self, known: Mask) -> Numbers:
        """Return each example's score from a head that is fitted on the known ones of other speakers."""
        if (key := known.tobytes()) not in self._head_scores:
            scores = self._head_scores[key] = np.zeros(len(self.examples))
            for fold in np.unique(self.fold):
                head = self.head(known & (self.fold != fold))
                scores[self.fold == fold] = self._states[self.fold == fold] @ head[1:] + head[0]
        return self._head_scores[key]


def wait_for(example: Example, odds: float, curve: Curve, policy: Policy) -> float:
    doubt = features.doubt(example.text, odds, curve, example.earlier_pauses, in_noise=example.in_noise)
    wait = policy.wait(doubt)
    for breath in example.breaths:
        wait = policy.wait(doubt, breath) if breath < wait else wait
    return wait


def cut_offs(examples: Sequence[Example], waits: Sequence[float], blur: float = 1e-6) -> float:
    """Return the share of turns in which some pause outlasts its wait."""
    spared = {(example.clip, example.copy): 1.0 for example in examples}
    for example, wait in zip(examples, waits, strict=True):
        if example.pause:
            spared[example.clip, example.copy] *= 0.5 + 0.5 * np.tanh((wait - example.pause) / blur)
    return 1 - float(np.mean(list(spared.values())))


def best_curve(scored: Sequence[tuple[Example, float]]) -> Curve:
    """Return the curve with the shortest waits, of those that cut off no more than `CUT_OFFS`."""
    examples, policy = [example for example, _ in scored], predictive_policy(0.5)
    outcomes: list[tuple[float, float, Curve]] = []
    sure = np.percentile([odds for example, odds in scored if not example.pause], SURE_PERCENTILE)
    for curve in product(MIDDLES.round(2).tolist(), [round(float(sure), 2)], SLOPES):
        waits = [wait_for(example, odds, curve, policy) for example, odds in scored]
        at_ends = [wait for example, wait in zip(examples, waits, strict=True) if not example.pause]
        usual = float(np.mean(at_ends) + np.median(at_ends))  # many curves have the same mean
        outcomes.append((max(cut_offs(examples, waits, BLUR_SECONDS), CUT_OFFS), usual, curve))
    return min(outcomes)[2]


def report(scored: Sequence[tuple[Example, float]], curve: Curve, title: str) -> None:
    examples = [example for example, _ in scored]
    ends = np.array([odds for example, odds in scored if example.pause is None])
    pauses = np.array([odds for example, odds in scored if (example.pause or 0) >= 0.35])
    print(
        f"  {title}: {len(pauses)} pauses, {len(ends)} ends, ROC area {np.mean(pauses[:, None] > ends):.2f}"
    )
    for eagerness in EAGERNESS:
        waits = [wait_for(example, odds, curve, predictive_policy(eagerness)) for example, odds in scored]
        at_ends = [wait for example, wait in zip(examples, waits, strict=True) if example.pause is None]
        median, longest = np.percentile(at_ends, [50, 90])
        print(
            f"    eagerness {eagerness:.2f}: waits {median:.2f} s (mean {np.mean(at_ends):.2f},",
            f"p90 {longest:.2f}), cuts {cut_offs(examples, waits):.1%}",
            f"(if fixed: {cut_offs(examples, [median] * len(waits)):.1%})",
        )


def fit_all(examples: Sequence[Example], *, write: bool) -> None:
    fit, fitted = Fit(examples := [example for example in examples if example.text]), features.FITTED
    always = [name for name in examples[0].features if name not in features.OPTIONAL]
    optional = [name for name in features.OPTIONAL if name != "detector" or name in examples[0].features]
    everyone = np.ones(len(examples), bool)
    unpunctuated = [replace(example, text=" ".join(plain_words(example.text))) for example in examples]
    fitted["heads"][examples[0].ending[0]] = fit.head(everyone).round(5).tolist()
    for extra in (extra for count in range(len(optional) + 1) for extra in combinations(optional, count)):
        if "encoder" in extra and "question_mark" not in extra:
            continue  # only Whisper has an encoder, and it punctuates
        names, written = [*always, *extra], examples if "question_mark" in extra else unpunctuated
        scored = [pair for pair in zip(written, fit.held_out(names).tolist(), strict=True) if pair[0].is_fair]
        curve = best_curve(quiet := [pair for pair in scored if pair[0].copy != "noisy"])
        weights = dict(zip(names, fit.weights(names, everyone)[0].round(3).tolist(), strict=True))
        fitted["variants"][features.variant(extra)] = {"weights": weights, "curve": curve}
        print(f"{features.variant(extra)}: {weights}, {curve}")
        report(quiet, curve, "quiet")
        if noisy := [pair for pair in scored if pair[0].copy == "noisy"]:
            report(noisy, curve, "noisy")
    if write:
        features.WEIGHTS_FILE.write_text(json.dumps(fitted) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--smart-turn", type=Path, help="its .onnx file, to fit the weights that use it too")
    parser.add_argument("--write", action="store_true", help="replace the weights that ship")
    options = parser.parse_args()
    fit_all(run(collect(options.corpus, options.smart_turn)), write=options.write)


if __name__ == "__main__":
    main()

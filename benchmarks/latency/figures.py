"""Percentiles and shares with 95% intervals, and whether a run is worse than another by more than chance."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from voice_server.profiler.summary import percentile

from .trials import Trial

Figure = dict[str, Any]  # value, low, high, n and unit. A time of None means "never"
Z = 1.96
BETTER_LOW = ("cut_off", "cut_off_if_paused", "unanswered", "late_frames", "word_errors", "requests_a_turn")
LEAST_SLOWDOWN = (30.0, 0.05)  # milliseconds, and share: two runs on one machine differ by this much anyway
NEVER_MS = 1e9


def figures_of(trials: Sequence[Trial]) -> dict[str, Figure]:
    figures = {}
    for name in dict.fromkeys(name for trial in trials for name in trial):
        if name.endswith("_ms"):
            for rank in (50, 90):
                figures[f"{name.removesuffix('_ms')}_p{rank}"] = _percentile_figure(
                    times_of(trials, name), rank
                )
        elif all(isinstance(trial.get(name, False), bool) for trial in trials):
            figures[name] = _share_figure(sum(trial.get(name, False) for trial in trials), len(trials))
    if frames := sum(trial.get("frames", 0) for trial in trials):
        figures["late_frames"] = _share_figure(sum(trial.get("late_frames", 0) for trial in trials), frames)
    if paused := [trial["cut_off"] for trial in trials if trial.get("pauses")]:
        figures["cut_off_if_paused"] = _share_figure(sum(paused), len(paused))
    if words := [(100 * trial["word_errors"], trial["words"]) for trial in trials if "words" in trial]:
        figures["word_errors"] = _ratio_figure(words, "%")
    if requests := [(trial["requests"], 1) for trial in trials if "requests" in trial]:
        figures["requests_a_turn"] = _ratio_figure(requests, "")
    return dict(sorted(figures.items(), key=lambda item: (item[1]["unit"] != "ms", item[0])))


def times_of(trials: Sequence[Trial], name: str) -> list[float]:
    """Return the trials' times under `name`. What never happened counts as infinitely slow."""
    return [math.inf if trial[name] is None else float(trial[name]) for trial in trials if name in trial]


def regressions(before: Sequence[Trial], after: Sequence[Trial]) -> Iterator[str]:
    """Yield a description of each figure that has become worse by more than chance."""
    old, new = figures_of(before), figures_of(after)
    for name in [name for name in new if name in old and not name.startswith("server_")]:
        if name.endswith("_p50"):
            worse = _slower(*(times_of(trials, name.replace("_p50", "_ms")) for trials in (before, after)))
        elif name in BETTER_LOW:
            worse = new[name]["low"] > old[name]["high"]
        else:
            worse = new[name]["unit"] == "%" and new[name]["high"] < old[name]["low"]
        if worse:
            yield f"{name.replace('_', ' ')} went from {written(old[name])} to {written(new[name])}"


def written(figure: Figure) -> str:
    def number(value: float | None, instead: str) -> str:
        return instead if value is None else f"{value:.0f}" if figure["unit"] == "ms" else f"{value:.3g}"

    unit = "" if figure["value"] is None else " ms" if figure["unit"] == "ms" else figure["unit"]
    interval = f"{number(figure['low'], '?')} to {number(figure['high'], '?')}"
    return f"{number(figure['value'], 'never')}{unit} ({interval})"


def _percentile_figure(values: list[float], rank: int) -> Figure:
    """Return a percentile with its binomial interval. With too few values, an end of it is unknown."""
    count, share = len(values), rank / 100
    reach = Z * math.sqrt(count * share * (1 - share))
    places = math.floor(count * share - reach), math.ceil(count * share + reach)
    ordered = dict(enumerate(sorted(values), 1))
    low, high = (None if math.isinf(value := ordered.get(place, math.inf)) else value for place in places)
    return {"value": percentile(values, rank), "low": low, "high": high, "n": count, "unit": "ms"}


def _share_figure(hits: int, count: int) -> Figure:
    """Return a percentage with Wilson's interval."""
    middle = (hits + Z**2 / 2) / (count + Z**2)
    reach = Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4) / (count + Z**2)
    value, low, high = (
        round(100 * abs(share), 2) for share in (hits / count, middle - reach, middle + reach)
    )
    return {"value": value, "low": low, "high": high, "n": count, "unit": "%"}


def _ratio_figure(pairs: list[tuple[int, int]], unit: str) -> Figure:
    """Return the ratio of two sums over the trials, with a bootstrap interval."""
    counts = np.array(pairs)
    drawn = np.random.default_rng(0).choice(counts, (500, len(counts))).sum(axis=1)
    ratios = counts[:, 0].sum() / counts[:, 1].sum(), *np.percentile(drawn[:, 0] / drawn[:, 1], [2.5, 97.5])
    value, low, high = (round(float(ratio), 2) for ratio in ratios)
    return {"value": value, "low": low, "high": high, "n": len(pairs), "unit": unit}


def _slower(before: list[float], after: list[float]) -> bool:
    """Return whether the median has risen by more than noise, by a bootstrap of the two medians."""
    rng = np.random.default_rng(0)
    old, new = (
        np.median(rng.choice(np.minimum(each, NEVER_MS), (2000, len(each))), axis=1)
        for each in (before, after)
    )
    least = max(LEAST_SLOWDOWN[0], LEAST_SLOWDOWN[1] * float(np.median(old)))
    return bool(np.percentile(new - old, 2.5) > 0 and np.median(new - old) > least)

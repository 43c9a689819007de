"""Reduces measurements to figures, and sets them side by side in a Markdown table."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..latency.figures import figures_of
from ..latency.trials import Trial
from .load import Load
from .rows import Measurement, Pair

Figures = dict[str, float]  # by a label that ends in the unit
TIMES = (("gap", 50), ("gap", 90), ("stall", 90), ("stop", 50), ("stop", 90), ("hush", 50))
OTHERS = (
    *("cut_off", "unanswered", "word_errors", "requests_a_turn"),
    *("yielded", "answered", "kept_floor", "talked_through", "late_frames"),
)
WITH_RATIO = (", ms", "most calls", " a call")


def trial_figures(trials: Sequence[Trial]) -> Figures:
    """Return the figures of some trials. Times are of those in which the thing happened.

    To count the others as slowest would charge an agent twice, since their share is given too.
    """
    figures: Figures = {"trials": len(trials)}
    if failed := sum("error" in trial for trial in trials):
        figures["failed calls"] = failed
    for name, rank in TIMES:
        if times := [time for trial in trials if (time := trial.get(f"{name}_ms")) is not None]:
            figures[f"{name} p{rank}, ms"] = round(float(np.percentile(times, rank)))
    known = figures_of(trials)
    for name in [name for name in OTHERS if name in known]:
        label = f"{name.replace('_', ' ')}, {known[name]['unit']}".removesuffix(", ")
        figures[label] = known[name]["value"]
    return figures


def load_figures(load: Load | None) -> Figures:
    if not load:
        return {"most calls": 0}
    figures = {
        "most calls": load.calls,
        "late frames, %": round(100 * load.late, 3),
        "gap p50, ms": load.gap_ms and round(load.gap_ms),
        "% of a core a call": load.cores_a_call and round(100 * load.cores_a_call, 1),
        "MB a call": load.megabytes_a_call and round(load.megabytes_a_call, 1),
        "% of a core for the callers": round(100 * load.callers_cores),
    }
    return {label: value for label, value in figures.items() if value is not None}


def table(pairs: Sequence[Pair], measured: Mapping[Measurement, Figures]) -> str:
    """Return the table. A cell is empty where its measurement was not made."""
    lines = [["row", "figure", "ours", "against", "ratio"], ["---"] * 5]
    for pair in pairs:
        ours, against = measured.get(pair.ours, {}), measured.get(pair.against, {})
        for place, label in enumerate(ours | against):
            has_ratio = label.endswith(WITH_RATIO) and label in ours and against.get(label)
            ratio = f"{ours[label] / against[label]:.2f}" if has_ratio else ""
            cells = (f"{figures[label]:,g}" if label in figures else "" for figures in (ours, against))
            lines.append(["" if place else pair.title, label, *cells, ratio])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)

"""Draws gap against cut-offs from `docs/eagerness.csv`: `python -m benchmarks.plot_eagerness`."""

import csv
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    rows = list(csv.DictReader((DOCS / "eagerness.csv").read_text().splitlines()))
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for agent in dict.fromkeys(row["agent"] for row in rows):
        own = [row for row in rows if row["agent"] == agent]
        points = [(float(row["gap_p50_ms"]), 100 * float(row["cut_off"])) for row in own]
        axes.plot(*zip(*points, strict=True), "o-", label=agent, clip_on=False)
        for row, point in zip(own, points, strict=True):
            axes.annotate(row["eagerness"], point, xytext=(6, 6), textcoords="offset points")
    axes.set(xlabel="median gap (ms)", ylabel="turns cut off (%)", xlim=(0, None), ylim=(0, None))
    axes.set_title("Each eagerness; lower left is better")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "eagerness.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()

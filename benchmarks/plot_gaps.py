"""Draws the gaps of `voice-server bench` results. Usage: python -m benchmarks.plot_gaps LABEL=FILE.json..."""

import json
import sys
from pathlib import Path

from .latency.report import plot

PLOT = Path(__file__).parents[1] / "docs/gaps.svg"


def main() -> None:
    """Draw the plot. With an empty label, each run is named by its pipeline."""
    runs = [
        run | {"target": label or run["target"].split()[0]}
        for label, _, path in (argument.partition("=") for argument in sys.argv[1:])
        for run in json.loads(Path(path).read_bytes())["runs"]
    ]
    PLOT.write_text(plot(runs, "gap_ms") + "\n", "utf-8")


if __name__ == "__main__":
    main()

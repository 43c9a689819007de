"""Renders the results as one self-contained HTML file."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any

from .figures import times_of, written

Run = dict[str, Any]
COLOURS = ("#0b7a6b", "#3d5bd0", "#b57a10", "#bd3230", "#8a4fc0", "#5a6661")
WIDTH, HEIGHT, LEFT, BOTTOM = 760, 250, 50, 40
STYLE = """
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem; font: 15px/1.5 system-ui, sans-serif }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #dde1dd; text-align: left; overflow-wrap: anywhere }
svg { width: 100% } p, summary { color: #5a6661 }
"""


def table_of(runs: Sequence[Run]) -> list[list[str]]:
    """Return one scenario's figures as rows, with a column for each target."""
    names = dict.fromkeys(name for run in runs for name in run["figures"])
    rows = [["", *(run["target"] for run in runs)], ["trials", *(str(len(run["trials"])) for run in runs)]]
    for name in names:
        cells = (written(run["figures"][name]) if name in run["figures"] else "" for run in runs)
        rows.append([name.replace("_", " "), *cells])
    return rows


def by_scenario(runs: Sequence[Run]) -> dict[str, list[Run]]:
    return {run["scenario"]: [each for each in runs if each["scenario"] == run["scenario"]] for run in runs}


def as_html(results: dict[str, Any]) -> str:
    about = f"{results['date']}, {results['cores']} cores. Speech: {results['speech']}. Intervals are 95%."
    parts = ["<h1>voice-server bench</h1>", f"<p>{escape(about)}</p>"]
    parts += [f"<p>Skipped: {escape(message)}</p>" for message in results["skipped"]]
    for scenario, runs in by_scenario(results["runs"]).items():
        parts += [f"<h2>{escape(scenario)}</h2><p>{escape(runs[0]['meaning'])}</p>", _table(table_of(runs))]
        parts += [
            plot(runs, name)
            for name in ("gap_ms", "stop_ms")
            if any(times_of(run["trials"], name) for run in runs)
        ]
        for run in runs:
            names = list(dict.fromkeys(name for trial in run["trials"] for name in trial))
            rows = [[str(trial.get(name, "")) for name in names] for trial in run["trials"]]
            title = f"<summary>Each trial: {escape(run['target'])}</summary>"
            parts.append(f"<details>{title}{_table([names, *rows])}</details>")
    head = f'<meta charset="utf-8"><title>voice-server bench</title><style>{STYLE}</style>'
    return f'<!doctype html><html lang="en"><head>{head}</head><body>{"".join(parts)}</body></html>'


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = (
        "".join(f"<{(tag := 'td' if index else 'th')}>{escape(cell)}</{tag}>" for cell in row)
        for index, row in enumerate(rows)
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def plot(runs: Sequence[Run], name: str) -> str:
    """Return an SVG of the share of trials within each time. Unanswered trials keep a curve below the top."""
    curves = [sorted(times_of(run["trials"], name)) for run in runs]
    longest = max((time for curve in curves for time in curve if math.isfinite(time)), default=0)
    step = next(step for step in (100, 250, 500, 1000, 2000, 5000, math.inf) if longest < 7 * step)

    def x(time: float) -> float:
        return round(LEFT + (WIDTH - LEFT - 20) * time / (step * (longest // step + 1)), 1)

    def y(share: float) -> float:
        return round(10 + (HEIGHT - BOTTOM - 10) * (1 - share), 1)

    marks = [
        f'<text x="{WIDTH / 2}" y="{HEIGHT - 4}" text-anchor="middle">{name.replace("_", ", in ")}</text>'
    ]
    for share in (0, 0.5, 0.9, 1):
        marks.append(f'<path d="M{LEFT} {y(share)}H{WIDTH - 20}" stroke="#dde1dd"/>')
        marks.append(f'<text x="{LEFT - 6}" y="{y(share) + 4}" text-anchor="end">{share:.0%}</text>')
    for tick in range(int(longest // step) + 2):
        marks.append(
            f'<text x="{x(tick * step)}" y="{y(0) + 16}" text-anchor="middle">{tick * step:g}</text>'
        )
    for index, (run, curve) in enumerate(zip(runs, curves, strict=True)):
        colour = COLOURS[index % len(COLOURS)]
        steps = (
            f"H{x(time)}V{y(rank / len(curve))}" for rank, time in enumerate(curve, 1) if math.isfinite(time)
        )
        marks.append(
            f'<path d="M{x(0)} {y(0)}{"".join(steps)}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        place = f'x="{LEFT}" y="{HEIGHT + 14 + 16 * index}"'
        marks.append(f'<text {place} fill="{colour}">— {escape(run["target"])}</text>')
    box = f"0 0 {WIDTH} {HEIGHT + 6 + 16 * len(runs)}"
    style = 'xmlns="http://www.w3.org/2000/svg" style="background: white; font: 12px sans-serif"'
    return f'<svg {style} viewBox="{box}" role="img" aria-label="{name}">{"".join(marks)}</svg>'

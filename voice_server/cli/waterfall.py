"""One turn's stages as bars in a terminal."""

import shutil
import sys
import textwrap

from voice_server.cli.printing import print_line
from voice_server.profiler.profile import Turn

FIGURES_WIDTH = 44


def show_turn(turn: Turn) -> None:
    columns = min(shutil.get_terminal_size().columns, 120)
    width = max(columns - FIGURES_WIDTH, 10)
    critical, hidden = "█░" if "utf" in (sys.stdout.encoding or "").lower() else "#-"
    gap = "no reply" if turn.gap_ms is None else f"gap {turn.gap_ms:.0f} ms"
    print()
    cut_off = ", and the caller was cut off" * (turn.outcome == "cut off")
    print_line(f"Turn {turn.number} at {turn.since:.1f} s: {gap}{cut_off}")
    for speaker, words in (("Caller:", turn.text), ("Agent: ", turn.heard)):
        if words:
            print_line(f"  {speaker} {textwrap.shorten(words, max(columns - 10, 30), placeholder='...')}")
    if not turn.spans:
        return
    scale = width / max(max(span.until for span in turn.spans) - turn.since, 0.001)
    print_line(
        f"  {'ms':16}{'ran':>6}{'queued':>8}{'critical':>10}  {critical} waited for, {hidden} overlapped"
    )
    unplaced = dict(turn.stages)
    for span in reversed(turn.spans):  # a stage that ran twice was waited for the second time
        span.details["critical_ms"] = unplaced.pop(span.name, 0.0)
    for span in turn.spans:
        ran, waited = 1000 * (span.until - span.since), span.details.pop("critical_ms")
        start = min(max(round((span.since - turn.since) * scale), 0), width - 1)
        length = max(round((span.until - turn.since) * scale) - start, 1)
        solid = min(max(round(waited / 1000 * scale), waited >= 1), length)
        bar = critical * solid + hidden * (length - solid)
        figures = f"{ran:6.0f}{span.details.get('queued_ms', 0):8.0f}{waited:10.0f}"
        print_line(f"  {span.name.replace('_', ' '):16}{figures}  {' ' * start}{bar}")
    for stage, waited in unplaced.items():
        if waited >= 0.5:
            print_line(f"  {stage.replace('_', ' '):30}{waited:10.0f}")

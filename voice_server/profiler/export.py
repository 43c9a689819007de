"""Exports profiles as JSON, as CSV, and as a trace for ui.perfetto.dev."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from voice_server.plain_text import cell
from voice_server.profiler.profile import Interval, Profile
from voice_server.profiler.summary import summary_of


def as_json(profiles: Sequence[Profile]) -> str:
    return json.dumps(
        {"summary": summary_of(profiles), "calls": [asdict(each) for each in profiles]}, indent=1
    )


def as_csv(profiles: Sequence[Profile]) -> str:
    """Return a CSV table with a row for each turn."""
    stages = dict.fromkeys(stage for profile in profiles for turn in profile.turns for stage in turn.stages)
    writer = csv.writer(text := io.StringIO())
    names = ["call_id", "pipeline", "turn", "at", "outcome", "gap_ms", *(f"{stage}_ms" for stage in stages)]
    writer.writerow(map(cell, [*names, "caller", "agent"]))
    for profile in profiles:
        for turn in profile.turns:
            figures = [turn.number, turn.since, turn.outcome, turn.gap_ms, *map(turn.stages.get, stages)]
            writer.writerow(map(cell, [profile.call_id, profile.pipeline, *figures, turn.text, turn.heard]))
    return text.getvalue()


def as_trace(profiles: Sequence[Profile]) -> str:
    """Return a trace in Chrome's format, with a process for each call and a track for each kind of span."""
    trace: list[dict[str, Any]] = []
    for pid, profile in enumerate(profiles, 1):
        trace.append(
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"call {profile.call_id}"}}
        )
        tracks: dict[tuple[str, int], int] = {}
        free_from: dict[tuple[str, int], float] = {}
        for kind, span in sorted(_intervals(profile), key=lambda item: item[1].since):
            start, end = round(span.since * 1e6), round(span.until * 1e6)
            # Slices on one track must not overlap, and parallel tools do.
            track = next(
                (kind, row) for row in range(len(tracks) + 1) if free_from.get((kind, row), start) <= start
            )
            if track not in tracks:
                tracks[track] = len(tracks) + 1
                trace.append(
                    {
                        "ph": "M",
                        "name": "thread_name",
                        "pid": pid,
                        "tid": tracks[track],
                        "args": {"name": kind},
                    }
                )
            free_from[track] = end
            place = {"pid": pid, "tid": tracks[track], "ts": start, "dur": end - start}
            trace.append(
                {"ph": "X", "name": span.details.get("tool", span.name), "args": span.details} | place
            )
    return json.dumps({"traceEvents": trace, "displayTimeUnit": "ms"})


def _intervals(profile: Profile) -> Iterator[tuple[str, Interval]]:
    for turn in profile.turns:
        details = {
            "caller": turn.text,
            "agent": turn.heard,
            "outcome": turn.outcome,
            "critical_path": turn.stages,
        }
        yield (
            "gaps",
            Interval(f"turn {turn.number}", turn.since, turn.since + (turn.gap_ms or 0) / 1000, details),
        )
        yield from ((span.name, span) for span in turn.spans)
    yield from ((span.name, span) for span in profile.work)
    for overlap in profile.overlaps:
        until = overlap.since + (overlap.stop_ms or overlap.hush_ms or 0) / 1000
        yield "overlaps", Interval(overlap.outcome, overlap.since, until, asdict(overlap))

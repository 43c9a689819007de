"""`voice-server profile` and `voice-server calls`."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from voice_server.cli.printing import print_line, warn, write_private
from voice_server.cli.stored_calls import list_calls, load_calls
from voice_server.errors import VoiceServerError
from voice_server.profiler import export
from voice_server.profiler.profile import Profile, Turn, profile_of
from voice_server.profiler.summary import PERCENTILES, summary_of
from voice_server.settings import Settings
from voice_server.store.recordings import recording_path

FORMATS: dict[str, tuple[Callable[[Sequence[Profile]], str], str]] = {
    "json": (export.as_json, "utf-8"),
    "csv": (export.as_csv, "utf-8-sig"),  # or Excel misreads every accent
    "perfetto": (export.as_trace, "utf-8"),
}
FIGURES_WIDTH = 44


def show_calls(settings: Settings, count: int) -> None:
    """List the newest `count` stored calls, oldest first."""
    print_line(f"{'call':32}  {'started':19}  {'length':>8}  agent")
    for call in reversed(list_calls(settings, count)):
        minutes, seconds = divmod(round(call.seconds or 0), 60)
        length = "no end" if call.seconds is None else f"{minutes}:{seconds:02}"
        recorded = "  (recorded)" * recording_path(settings.data_dir, call.id).is_file()
        started = f"{datetime.fromtimestamp(call.started):%Y-%m-%d %H:%M:%S}"
        print_line(f"{call.id}  {started}  {length:>8}  {Path(call.agent).name}{recorded}")


def show_profile(
    names: Sequence[str], last: int | None, exports: Mapping[str, Path | None], settings: Settings
) -> int:
    """Print the profile of the named or newest calls, and write its exports. Return the exit status."""
    if last or not names:
        names = [*names, *(call.id for call in reversed(list_calls(settings, last or 1)))]
    if not names:
        raise VoiceServerError(f"No call is stored in {settings.data_dir} yet.")
    calls, failures = load_calls(names, settings)
    if not (profiles := list({call.id: profile_of(call.id, call.journal) for call in calls}.values())):
        return 1
    if "-" not in map(str, exports.values()):
        _show(profiles)
    for kind, path in exports.items():
        if path and path.exists() and any(Path(name).is_file() and path.samefile(name) for name in names):
            warn(f"Error: --{kind} would overwrite the journal {path}.")
            failures += 1
        elif path:
            failures += not _write(path, FORMATS[kind][0](profiles), FORMATS[kind][1])
    return int(bool(failures))


def _write(path: Path, text: str, encoding: str) -> bool:
    """Write an export to a file, or to standard output for "-". Return whether that succeeded."""
    try:
        if str(path) == "-":
            print(text)
        else:
            write_private(path, text.encode(encoding, errors="replace"))
    except OSError as error:
        warn(f"Error: Cannot write {path}: {error.strerror}.")
        return False
    return True


def _show(profiles: Sequence[Profile]) -> None:
    if len(profiles) == 1:
        (profile,) = profiles
        print_line(f"Call {profile.call_id}: {profile.pipeline}, {profile.seconds:.0f} s")
        for turn in profile.turns:
            _show_waterfall(turn)
        print()
    summary = summary_of(profiles)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in summary["turns"].items())
    print_line(f"Turns in {summary['calls']} call{'s' * (len(profiles) > 1)}: {outcomes}")
    print_line(f"{'ms':20}{'n':>6}" + "".join(f"{f'p{rank}':>10}" for rank in PERCENTILES))
    stages = {f"  {stage}": spread for stage, spread in summary["stages_ms"].items()}
    for name, spread in ({"gap": summary["gap_ms"]} | stages | summary["other_ms"]).items():
        if spread["n"]:
            cells = (
                "no reply" if (ms := spread[f"p{rank}"]) is None else f"{ms:.0f}" for rank in PERCENTILES
            )
            print_line(
                f"{name.replace('_', ' '):20}{spread['n']:6}" + "".join(f"{cell:>10}" for cell in cells)
            )
    _show_counts(summary)
    print()
    print_line(summary["advice"])


def _show_counts(summary: dict[str, Any]) -> None:
    def count(name: str) -> int:
        return int(summary["counts"].get(name, 0))

    def worst(name: str) -> str:
        return f"{summary['worst_ms'][name]:.0f} ms" if name in summary["worst_ms"] else "not measured"

    print()
    print_line(f"Replies begun early: {count('guesses_used')} used, {count('guesses_wasted')} wasted")
    tokens = f"about {count('prompt_tokens')} tokens in and {count('output_tokens')} out"
    print_line(f"Model requests: {count('model_requests')}, {tokens}; errors: {count('errors')}")
    print_line(f"Event loop: worst lag {worst('loop_lag')}, {count('late_frames')} late frames")
    sent = count("packets_received") + count("packets_lost")
    print_line(f"Line: {count('packets_lost')} of {sent} packets lost, worst jitter {worst('jitter')}")


def _show_waterfall(turn: Turn) -> None:
    """Print one turn's stages as bars."""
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

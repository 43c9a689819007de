"""Prints and saves a benchmark's results, and compares them with a baseline."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from voice_server.errors import VoiceServerError
from voice_server.plain_text import one_line

from .figures import figures_of, regressions
from .report import Run, as_html, by_scenario, table_of

FORMAT = 1
MAX_BASELINE_BYTES = 50 * 1024 * 1024


def output_paths(out: Path, baseline: Path | None) -> tuple[Path, Path]:
    """Return the paths of the JSON and HTML results. Check them now, since the run may take an hour."""
    stem = (
        out / "bench"
        if out.is_dir()
        else out.with_suffix("")
        if out.suffix.lower() in (".json", ".html")
        else out
    )
    paths = Path(f"{stem}.json"), Path(f"{stem}.html")
    if not stem.parent.is_dir():
        raise VoiceServerError(f"Cannot write {paths[0]}: there is no folder {stem.parent}.")
    if baseline and paths[0].exists() and paths[0].samefile(baseline):
        raise VoiceServerError(f"The results would overwrite the baseline {baseline}. Name another --out.")
    return paths


def write(results: dict[str, Any], paths: tuple[Path, Path]) -> None:
    if not results["runs"]:
        raise VoiceServerError("No trial was finished.")
    for scenario, runs in by_scenario(results["runs"]).items():
        rows = [list(map(one_line, row)) for row in table_of(runs)]
        rows[0][0] = scenario
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print("", *("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows), sep="\n")
    print(f"\nIn brackets: 95% intervals. Speech: {results['speech']}.")
    for path, text in zip(
        paths, (json.dumps({"format": FORMAT} | results, indent=1), as_html(results)), strict=True
    ):
        try:
            path.write_bytes(text.encode(errors="replace"))
        except OSError as error:
            raise VoiceServerError(f"Cannot write {path}: {error.strerror}.") from None
    print(one_line(f"Wrote {paths[0]} and {paths[1]}."))


def read_baseline(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            baseline = json.loads(file.read(MAX_BASELINE_BYTES))
        if baseline["format"] > FORMAT:
            raise VoiceServerError(f"{path} was written by a newer version.")
        trials = {(run["target"], run["scenario"]): run["trials"] for run in baseline["runs"]}
        for each in trials.values():
            figures_of(each)
        return {"speech": baseline["speech"], "trials": trials}
    except OSError as error:
        raise VoiceServerError(f"Cannot read the baseline {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise VoiceServerError(f"{path} is not the JSON that `voice-server bench` writes.") from None


def judge(runs: Sequence[Run], baseline: dict[str, Any] | None, speech: str) -> int:
    """Print any faults. Return 1 if a run measured nothing, is worse than the baseline or is not in it."""
    faults = [
        f"{run['target']}, {run['scenario']}: every call failed. {run['trials'][0]['error']}"
        for run in runs
        if all("error" in trial for trial in run["trials"])
    ]
    if baseline:
        if baseline["speech"] != speech:
            print(one_line(f"The baseline had other speech ({baseline['speech']})."))
        for scenario, alike in by_scenario(runs).items():
            earlier = {
                target: trials for (target, name), trials in baseline["trials"].items() if name == scenario
            }
            for run in alike:
                # One against one is compared whatever they are called: that is how a change is tried.
                only = next(iter(earlier.values())) if len(earlier) == len(alike) == 1 else None
                trials = earlier.get(run["target"], only)
                found = regressions(trials, run["trials"]) if trials else ["the baseline has no such run"]
                faults += [f"Regression in {run['target']}, {scenario}: {fault}." for fault in found]
    for fault in faults or ["No regression beyond the noise."] * bool(baseline):
        print(one_line(fault))
    return int(bool(faults))

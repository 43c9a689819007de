"""Measures this server and Pipecat back to back on a corpus, and prints their figures with the ratios."""

import argparse
import asyncio
import json
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from voice_server.cores import usable_cores
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings

from ..latency.clips import Speech
from ..latency.corpus import Corpus
from ..latency.trials import SCENARIOS
from .agents import Pipecat, SetUp, voice_server
from .capacity import FIRST_CALLS, MOST_CALLS
from .measuring import Measurer
from .processor import processor_name
from .rows import CAPACITY, OURS, PIPECAT, ROWS, Measurement
from .table import Figures, table

PIPECAT_PYTHON = Path(__file__).parents[2] / ".venv-pipecat/bin/python"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.comparison", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with a manifest.jsonl")
    parser.add_argument("--rows", nargs="+", default=[*ROWS], metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("-n", "--count", type=int, default=60, help="the most trials of each measurement")
    parser.add_argument("--seed", type=int, default=0, help="decides which clips are spoken")
    parser.add_argument("--first-calls", type=int, default=FIRST_CALLS, help="where capacity's search starts")
    parser.add_argument("--only", choices=[OURS, PIPECAT], help="measure this agent alone")
    parser.add_argument("--pipecat-python", type=Path, default=PIPECAT_PYTHON, metavar="FILE")
    parser.add_argument("--pipecat-whisper", default="openai/whisper-base", metavar="MODEL")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the figures and trials as JSON")
    options = parser.parse_args()
    options.rows = dict.fromkeys(" ".join(options.rows).lower().replace(",", " ").split())
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}. Choose from: {', '.join(ROWS)}")
    if options.count < 1:
        parser.error("-n must be at least 1")
    if not 1 <= options.first_calls <= MOST_CALLS:
        parser.error(f"--first-calls must be from 1 to {MOST_CALLS}")
    if options.out and (options.out.is_dir() or not options.out.parent.is_dir()):
        parser.error(f"--out {options.out} is not a file in a folder that exists")
    return options


def speech_for(set_up: SetUp, wanted: Sequence[Measurement], options: argparse.Namespace) -> Speech:
    scenarios = {each.scenario for each in wanted if each.set_up is set_up} - {CAPACITY}
    kinds = {kind for scenario in scenarios for kind in SCENARIOS[scenario].kinds}
    corpus = Corpus(options.corpus, options.seed, transcribed=set_up is SetUp.STAND_INS)
    return asyncio.run(corpus.speech(kinds, options.count, Settings()))


def main() -> None:
    options = parse_options()
    pairs = [pair for row in options.rows for pair in ROWS[row]]
    both = dict.fromkeys(each for pair in pairs for each in (pair.ours, pair.against))
    if not (wanted := [each for each in both if options.only in (None, each.agent)]):
        raise VoiceServerError("Those rows leave nothing to measure.")
    if any(each.agent == PIPECAT for each in wanted) and not options.pipecat_python.is_file():
        raise VoiceServerError(
            f"There is no {options.pipecat_python}. Run `make pipecat`, or give --only {OURS}."
        )
    speech = {set_up: speech_for(set_up, wanted, options) for set_up in {each.set_up for each in wanted}}
    pipecat = Pipecat(options.pipecat_python.absolute(), options.pipecat_whisper)
    measurer = Measurer({OURS: voice_server, PIPECAT: pipecat}, speech, options.count, options.first_calls)
    about = f"{processor_name()}, {usable_cores()} cores, {datetime.now():%Y-%m-%d}, seed {options.seed}."
    measured: dict[Measurement, Figures] = {}
    try:
        for measurement, figures in measurer.measure(wanted):
            measured[measurement] = figures
    finally:  # what has been measured is kept
        if measured:
            print(f"{about}\n\n{table(pairs, measured)}")
        if measured and options.out:
            named = {str(measurement): figures for measurement, figures in measured.items()}
            results = {"about": about, "figures": named, "runs": measurer.trial_log.runs}
            options.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    try:
        main()
    except (VoiceServerError, KeyboardInterrupt) as error:
        sys.exit(str(error) or "Stopped early.")

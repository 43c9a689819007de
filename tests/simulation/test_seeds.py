"""The first seeds of the simulation. `python -m tests.simulation` runs any number."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from simulation.first_seeds import SEEDS, run_of
from simulation.verdict import verdict_on


@pytest.mark.parametrize("seed", SEEDS)
def test_calls_with_faults_break_no_invariant(seed):
    verdict = verdict_on(run_of(seed))
    assert not verdict.broken, str(verdict)


def test_the_command_replays_a_seed_exactly_in_another_process():
    replayed = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--replay", "1"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
    )
    assert '"type": "turn_ended"' in replayed.stdout, replayed.stderr
    assert f"Digest: {verdict_on(run_of(1)).digest}" in replayed.stdout

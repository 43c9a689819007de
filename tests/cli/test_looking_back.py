"""`calls`, `profile` and `replay`."""

import csv
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from journals import HOSTILE, conversation, store
from servers import COMMAND, real_server
from speech import spoken, transcribed, words
from typer.testing import CliRunner

from voice_server.audio.files import write_wav
from voice_server.cli.flags import add_setting_flags
from voice_server.cli.main import app
from voice_server.errors import VoiceServerError
from voice_server.journal.events import FloorChanged
from voice_server.store.recordings import read_caller

FIRST, SECOND = "a1" * 16, "a2" * 16
HELLO = Path(__file__).parents[2] / "examples/hello.py"

add_setting_flags()


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def stored(data_dir):
    store(data_dir, FIRST, conversation())
    store(data_dir, SECOND, conversation()[:-60], started=2e9)


def test_one_call_gets_a_waterfall_and_advice_and_its_words_stay_text(stored):
    shown = command("profile", FIRST[:6].upper())
    assert shown.exit_code == 0 and "\x1b" not in shown.stdout and "[bold]" in shown.stdout
    for part in (
        "Turn 2 at",
        "first token",
        "█",
        "hush",
        "reasoner",
        "tool",
        "wasted",
        "The largest cost is",
    ):
        assert part in shown.stdout


def test_an_unknown_call_and_a_cut_journal_are_named_and_the_rest_is_processed(stored):
    shown = command("profile", FIRST, "ffff", "a", SECOND)
    assert shown.exit_code == 1 and "Turns in 2 calls" in shown.stdout
    for message in ("There is no call ffff", "Several calls start with a", "its server crashed"):
        assert message in shown.stderr
    listed = command("calls").stdout.splitlines()
    assert [line.split()[0] for line in listed[1:]] == [FIRST, SECOND] and "no end" in listed[2]


def test_a_folder_with_no_store_is_named_and_not_made(tmp_path):
    with pytest.raises(VoiceServerError, match="Nothing is stored in"):
        command("calls", "--data-dir", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_journal_file_that_ends_mid_line_gives_the_same_turns(stored, tmp_path, encoding):
    lines = [event.to_json() for event in conversation()]
    odd = ['{"type": "from_the_future", "at": 1}', '{"type": "span", "at": "soon"}', "[]"]
    (file := tmp_path / "call.jsonl").write_text("\r\n".join([*odd, *lines])[:-9], encoding)
    from_file, from_store = (command("profile", name, "--json", "-") for name in (file, FIRST))
    assert (
        json.loads(from_file.stdout)["calls"][0]["turns"]
        == json.loads(from_store.stdout)["calls"][0]["turns"]
    )
    assert "3 of its lines cannot be read" in from_file.stderr
    assert "would overwrite" in command("profile", file, "--csv", file).stderr


def test_the_exports_hold_every_turn_and_no_formula(stored, tmp_path):
    command("profile", FIRST, "--csv", tmp_path / "t.csv", "--perfetto", tmp_path / "t.json")
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 5 and rows[3]["caller"] == f"'{HOSTILE}"
    for row in rows:
        stages = [
            float(value or 0) for name, value in row.items() if name.endswith("_ms") and name != "gap_ms"
        ]
        assert sum(stages) == pytest.approx(float(row["gap_ms"]), abs=1)
    slices = [
        each for each in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if each["ph"] == "X"
    ]
    assert {"turn 1", "first_token", "order_status", "reasoner", "interruption"} <= {
        each["name"] for each in slices
    }
    free_from = {}
    for each in slices:
        assert each["dur"] >= 0 and each["ts"] >= free_from.get(each["tid"], 0)
        free_from[each["tid"]] = each["ts"] + each["dur"]


def test_a_journal_replays_to_the_same_decisions_and_a_changed_one_is_shown(stored, data_dir):
    same = command("replay", FIRST)
    assert same.exit_code == 0 and "all the same" in same.stdout
    other = [
        replace(e, reason="whim") if isinstance(e, FloorChanged) and e.state == "held" else e
        for e in conversation()
    ]
    store(data_dir, "b" * 32, other)
    changed = command("replay", "b")
    assert changed.exit_code == 1 and "held (whim)" in changed.stdout and "held (undecided)" in changed.stdout
    with pytest.raises(VoiceServerError, match="--record true"):
        command("replay", FIRST, "--pipeline", "cascade")


@pytest.mark.slow
def test_a_real_call_is_recorded_in_step_with_its_journal_and_replays_through_another_pipeline(
    data_dir, tmp_path
):
    def run(*arguments):
        return subprocess.run(
            [*COMMAND, *map(str, arguments)], check=True, capture_output=True, text=True
        ).stdout

    write_wav(question := tmp_path / "question.wav", spoken("What is the capital of France?"), 16000)
    with real_server(HELLO, "--record=true") as (_, url):
        run("call", question, "--url", url)
    (recording,) = (data_dir / "recordings").iterdir()
    (turn,) = json.loads(run("profile", "--json", "-"))["calls"][0]["turns"]
    caller, agent = (
        np.frombuffer(recording.read_bytes()[44:], np.int16).reshape(-1, 2) / np.float32(32768)
    ).T
    assert "capital of france" in words(transcribed(read_caller(recording))) and "paris" in words(
        transcribed(agent)
    )
    assert np.flatnonzero(np.abs(caller) > 0.01)[-1] / 16000 == pytest.approx(turn["since"], abs=0.1)
    played = next(span["until"] for span in turn["spans"] if span["name"] == "playout")
    assert np.flatnonzero(np.abs(agent) > 0.01)[0] / 16000 == pytest.approx(played, abs=0.1)
    assert recording.stat().st_mode & 0o077 == 0
    compared = run("replay", recording.stem, "--agent", HELLO, "--pipeline", "cascade")
    assert "Before (duplex)" in compared and "After (cascade): median gap" in compared

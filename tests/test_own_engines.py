"""A user's engines of all eight kinds are installed by entry point, and hold a call together."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CLASSES = {
    "detectors": "Detector",
    "recognisers": "Recogniser",
    "turn_detectors": "TurnDetector",
    "chat_models": "ChatModel",
    "reasoners": "Reasoner",
    "routers": "Router",
    "embedders": "Embedder",
    "synthesisers": "Synthesiser",
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Install `own_engines` as a package. Return a function that runs code beside it, in a new process."""
    folder = tmp_path_factory.mktemp("own")
    shutil.copy(Path(__file__).with_name("own_engines.py"), folder)
    (about := folder / "own_engines-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: own-engines\nVersion: 1\n")
    groups = (f"[voice_server.{group}]\nmine = own_engines:{name}\n" for group, name in CLASSES.items())
    (about / "entry_points.txt").write_text("".join(groups))
    (folder / "handbook").mkdir()
    (folder / "handbook/bikes.md").write_text("Bikes go in the shed.")
    path = os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))

    def run(code):
        done = subprocess.run(
            [sys.executable, "-c", code],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def call(python):
    return json.loads(python("import own_engines; own_engines.main()"))


@pytest.mark.parametrize("engine", CLASSES.values())
def test_each_is_started_used_and_closed(call, engine):
    assert {f"{engine} started", engine, f"{engine} closed"} <= set(call["used"])


def test_the_caller_is_heard_through_the_detector_and_the_recogniser(call):
    assert (call["turns"], call["errors"]) == (["hello there", "bicycle storage", "where is my order"], [])


def test_the_chat_model_has_its_options_and_its_reply_is_spoken(call):
    assert call["small talk"] == "Right, hello."


def test_the_embedder_finds_a_passage_that_shares_no_word_with_the_turn(call):
    assert (call["sources"], call["from the documents"]) == (["bikes.md"], "Right, in the shed.")


def test_the_router_gives_a_task_to_the_reasoner_and_its_result_is_spoken(call):
    assert call["tools"] == [["order_status", {"order_id": "412"}]]
    assert "on Tuesday" in call["from a task"]


def test_the_contract_test_finds_an_engine_by_its_entry_point(python):
    python(
        "from voice_server.testing import check_engine\n"
        "for kind in ('synthesiser', 'chat model', 'router', 'embedder'): check_engine(kind, 'mine')"
    )

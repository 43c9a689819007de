"""A real X program on a real X server, under a scripted model."""

import pytest
from browsing import act, do, done, drive
from programs import needs

from voice_server.computer import desktop

EDITOR = "xedit -geometry 600x400+0+0 note.txt"
WRITING = act(do("type", [300, 300], "Buy -- milk; $HOME"), do("keys", text="Control+x Control+s"))


@pytest.fixture(autouse=True)
def programs():
    needs("Xvfb", "xdotool", "xedit", "bwrap")


def test_it_types_and_saves_with_consent_and_leaves_only_the_file(tmp_path):
    run = drive(
        desktop(EDITOR, tmp_path, watching=False, shared=True),
        WRITING,
        done("the note is saved"),
        "Yes.",
        agrees=bool,
    )
    assert (run.status, len(run.questions)) == ("done", 2)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"note.txt": "Buy -- milk; $HOME"}
    assert run.pictures[0] != run.pictures[1] and "window 'xedit'" in run.prompts[0]


def test_what_a_caller_saves_stays_out_of_the_authors_folder(tmp_path, data_dir):
    run = drive(desktop(EDITOR, tmp_path, watching=False), WRITING, done("saved"), "Yes.", agrees=bool)
    assert (run.status, list(tmp_path.iterdir())) == ("done", [])
    assert [path.read_text() for path in data_dir.rglob("note.txt")] == ["Buy -- milk; $HOME"]


def test_without_consent_nothing_is_typed(tmp_path):
    assert (drive(desktop(EDITOR, tmp_path, shared=True), WRITING).status, list(tmp_path.iterdir())) == (
        "declined",
        [],
    )


def test_a_claim_that_the_screenshot_does_not_bear_out_is_not_done():
    actions = (
        do("click", [300, 300]),
        do("drag", [50, 300], to=[200, 300]),
        do("scroll"),
        do("navigate", text="x"),
    )
    run = drive(desktop(EDITOR, watching=False), act(*actions), done("a cake"), "No.")
    assert (
        (run.status, run.questions) == ("failed", [])
        and run.steps[-1][1] == "refused"
        and len(run.steps) == 4
    )


def test_all_that_would_be_typed_is_said(tmp_path):
    run = drive(desktop(EDITOR, tmp_path), act(do("type", text=f"echo {'very ' * 20}long; rm *")))
    assert run.questions[0].endswith("very long semicolon space rm space star?")


def test_a_small_reasoner_is_given_no_desktop():
    run = drive(desktop(EDITOR), WRITING, small=True)
    assert (run.status, run.steps) == ("failed", []) and "needs a reasoner that can see" in run.result

"""A database that each release wrote. Never write one anew: every later version must open it, whole."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from servers import COMMAND

from voice_server.floor.floor import replay
from voice_server.journal.reading import read_journal
from voice_server.settings import Settings
from voice_server.store.archive import Archive
from voice_server.store.database import FILE, open_database
from voice_server.store.ledger import Ledger
from voice_server.store.projects import Project
from voice_server.store.records import TimerRecord
from voice_server.store.schema import FORMAT_VERSION

FIXTURES = sorted(Path(__file__).parent.glob("format-*.db"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def stored_events(request, data_dir):
    with closing(sqlite3.connect(shutil.copyfile(request.param, data_dir / FILE))) as database:
        return database.execute("SELECT count(*) FROM events").fetchone()[0]


def test_todays_format_has_a_fixture():
    assert f"format-{FORMAT_VERSION}" in [path.stem for path in FIXTURES]


def test_its_call_task_timer_and_actions_are_all_there(stored_events):
    async def read():
        async with open_database(Settings()) as database:
            archive, ledger = Archive(database, Project("test")), Ledger(database, Project("test"))
            (call,) = await archive.calls(10)
            journal, broken = read_journal(await archive.journal(call.id))
            task = await ledger.task(next(event.task for event in journal if event.type == "task"))
            timers = [each async for each in ledger.adopt() if isinstance(each, TimerRecord)]
            return journal, broken, task, await ledger.actions(task.id), timers

    journal, broken, task, actions, timers = asyncio.run(read())
    assert (len(journal), broken) == (stored_events, 0)
    assert (task.request, task.status, task.result) == (
        "I want a refund.",
        "done",
        "Refunded twenty dollars.",
    )
    assert [(each.tool, each.consent) for each in actions] == [("refund", "button"), ("set_timer", None)]
    assert [timer.text for timer in timers] == ["Ring the shop."]


def test_its_journals_replay_to_the_stored_decisions_of_the_floor(stored_events):
    async def read():
        async with open_database(Settings()) as database:
            archive = Archive(database, None)
            return [read_journal(await archive.journal(call.id))[0] for call in await archive.calls(10)]

    journals = asyncio.run(read())
    assert sum(map(len, journals)) == stored_events
    for journal in journals:
        stored = [(event.state, event.reason) for event in journal if event.type == "floor"]
        assert stored and [(each.state, each.reason) for each in replay(journal)] == stored


def test_the_commands_read_it(stored_events, tmp_path):
    def output(*words):
        return subprocess.run([*COMMAND, *words], capture_output=True, text=True, check=True).stdout

    assert "I want a refund." in output("profile") and "Refund 20 dollars?" in output("audit")
    output("export", tmp_path / "calls.json")
    assert "all the same" in output("replay", json.loads((tmp_path / "calls.json").read_text())[0]["id"])
    assert json.loads((tmp_path / "calls.json").read_text())[0]["fields"] == {"mood": "café ☕"}

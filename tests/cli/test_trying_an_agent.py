"""`task` and `chat`, on the shop example."""

import os
import pty
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from endpoints import listening, obedient
from servers import COMMAND

SHOP = Path(__file__).parents[2] / "examples/shop.py"
REFUND = 'refund {"order_id": 412, "amount": 20}'


@pytest.fixture
def refunds(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DATABASE", str(path := tmp_path / "shop.db"))

    def stored():
        if not path.exists():
            return []
        with closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT * FROM refunds").fetchall()

    return stored


@pytest.fixture
def scripted():
    with listening(obedient) as (url, _):
        yield [f"--reasoner-url={url}", f"--llm-url={url}"]


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def test_a_task_prints_its_steps_and_then_its_result(scripted, refunds):
    done = run("task", 'check_stock {"product": "lock"}', "--agent", SHOP, *scripted, input="")
    assert done.stdout.startswith('Tool:   check_stock {"product": "lock"}')
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "9 locks are in stock, at 35 dollars each.")


def test_with_no_terminal_a_confirmation_is_refused_even_if_yes_is_piped_in(scripted, refunds):
    done = run("task", REFUND, "--agent", SHOP, *scripted, input="yes\n")
    assert done.returncode == 1 and "nobody to ask" in done.stdout.splitlines()[-1]
    done = run("chat", SHOP, *scripted, input=f"\ufeff{REFUND}\r\nyes\r\n")
    assert done.returncode == 0 and "Refused: there is no terminal" in done.stdout
    assert refunds() == []


@pytest.mark.parametrize(("answer", "stored"), [("y", [(412, 20)]), ("", [])])
def test_at_a_terminal_the_author_is_asked(scripted, refunds, answer, stored):
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    done = run("task", REFUND, "--agent", SHOP, *scripted, stdin=theirs)
    os.close(ours), os.close(theirs)
    assert "Refund 20 dollars on order 412?" in done.stdout and refunds() == stored


@pytest.mark.slow
def test_the_embedded_models_chat_look_up_and_ask_for_what_is_missing(refunds):
    lines = "Where is the shop?\nWhere is my order?\nIt is 638.\n"
    said = run("chat", SHOP, input=lines).stdout
    assert "Mill Street" in said and "What is the order number?" in said
    assert 'order_status {"order_id": 638}' in said and "March" in said.splitlines()[-1]

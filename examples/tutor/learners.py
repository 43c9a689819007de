"""Keeps each learner's newest talk and scores. Its functions block, so the tutor runs them in a thread."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_data_path
from scores import Card

DATABASE = Path(os.environ.get("TUTOR_DATABASE") or user_data_path("voice-server") / "tutor.db")
MESSAGES_KEPT = 12  # of the last lesson, which a model reads before it first speaks
Talk = list[dict[str, str]]


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    DATABASE.parent.mkdir(0o700, parents=True, exist_ok=True)
    DATABASE.touch(0o600)
    with closing(sqlite3.connect(DATABASE)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS learners (caller TEXT PRIMARY KEY, talk TEXT, cards TEXT)")
        yield db


def remember(caller: str, talk: Talk, cards: dict[str, Card]) -> None:
    with database() as db:
        row = caller, json.dumps(talk[-MESSAGES_KEPT:]), json.dumps(cards)
        db.execute("REPLACE INTO learners VALUES (?, ?, ?)", row)


def recall(caller: str | None) -> tuple[Talk, dict[str, Card]]:
    with database() as db:
        row = db.execute("SELECT talk, cards FROM learners WHERE caller = ?", [caller]).fetchone()
    return (json.loads(row[0]), json.loads(row[1])) if row else ([], {})

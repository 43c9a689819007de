"""Looking at what a server has stored."""

import sqlite3
import subprocess
from contextlib import closing

from servers import COMMAND


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def query(data_dir, statement, *values):
    with closing(sqlite3.connect(data_dir / "voice-server.db", timeout=10)) as db, db:
        return db.execute(statement, values).fetchall()

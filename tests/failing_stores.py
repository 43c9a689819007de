"""Ways to make a test's own store fail."""

import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import patch

from voice_server.errors import StoreError
from voice_server.store.database import FILE


@contextmanager
def failing(database, *, after_commit=False):
    """Fail every write. With `after_commit` each lands, and only the answer is lost."""
    transact = database._transact

    def fail(work):
        if after_commit:
            transact(work)
        raise StoreError("The disk is full.")

    with patch.object(database, "_transact", fail):
        yield


@contextmanager
def locked(data_dir):
    with closing(sqlite3.connect(data_dir / FILE, timeout=10, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def damage_page_with(data_dir, text):
    """Overwrite the start of the one page that holds `text`."""
    with closing(sqlite3.connect(data_dir / FILE)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (size,) = db.execute("PRAGMA page_size").fetchone()
    with (data_dir / FILE).open("r+b") as file:
        file.seek(file.read().index(text.encode()) // size * size)
        file.write(b"\xff" * 100)

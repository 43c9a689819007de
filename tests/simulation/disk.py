"""Makes SQLite fail beneath the store, at the driver, so that all of the store's own code runs."""

import asyncio
import sqlite3
import time
from contextlib import closing, contextmanager
from functools import partial
from unittest.mock import patch

OUTAGES = ("is full", "is locked", "is away", "is slow")
WRITES = ("INSERT", "UPDATE", "DELETE")


class Disk:
    """One database file. `outage` is what is wrong with it now."""

    def __init__(self, path, faults):
        self.path, self.faults = path, faults
        self.outage, self._until = None, 0.0
        self.is_cut_off = False  # its server has crashed, and can write no more
        self.last_fault = -1e9
        self._connect = sqlite3.connect

    @contextmanager
    def failing(self):
        def connect(*arguments, **options):
            connection = self._connect(*arguments, factory=Connection, **options)
            connection.disk = self
            return connection

        with patch("sqlite3.dbapi2.connect", connect):
            yield

    async def have_outages(self):
        chance = self.faults.stream("outages")
        for _ in range(chance.choice([0, 0, 1, 1, 2])):
            await asyncio.sleep(chance.uniform(0, 15))
            self.outage, seconds = chance.choice(OUTAGES), chance.choice([1, 4, 12, 35])
            self.faults.counts[f"store {self.outage}"] += 1
            self._until = time.monotonic() + seconds
            await asyncio.sleep(seconds)
            self.outage, self.last_fault = None, time.monotonic()

    def rows(self, table):
        with closing(self._connect(self.path)) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(f"SELECT * FROM {table}")]

    def before_statement(self, statement, patience):
        """Wait or raise as SQLite would. `patience` returns how long the connection waits for a lock."""
        is_write = statement.lstrip().startswith(WRITES)
        if self.is_cut_off or self.outage == "is away":
            self._fail("disk I/O error", sqlite3.SQLITE_IOERR)
        if self.outage == "is full" and is_write:
            self._fail("database or disk is full", sqlite3.SQLITE_FULL)
        if self.outage == "is locked" and (is_write or statement == "BEGIN IMMEDIATE"):
            time.sleep(min(left := max(self._until - time.monotonic(), 0), most := patience()))
            if left > most:
                self._fail("database is locked", sqlite3.SQLITE_BUSY)

    def commit(self, commit, has_written):
        if self.outage == "is slow":
            time.sleep(self.faults.stream("latency").uniform(0.05, 1.5 if has_written else 0.1))
        kinds = ("fails", "fails", "lands, and its answer is lost")  # the last as when a connection drops
        fault = has_written and self.faults.draw("commit", kinds, rates=(0, 0, 0, 0.03, 0.15))
        if fault != "fails":
            commit()
        if fault:
            self._fail("disk I/O error", sqlite3.SQLITE_IOERR)

    def _fail(self, message, code):
        self.last_fault = time.monotonic()
        (error := sqlite3.OperationalError(message)).sqlite_errorcode = code
        raise error


class Connection(sqlite3.Connection):
    _changes = 0

    def execute(self, statement, *values):
        return super().execute(statement.replace("synchronous = FULL", "synchronous = OFF"), *values)

    def cursor(self):
        return super().cursor(Cursor)

    def commit(self):
        before, self._changes = self._changes, self.total_changes
        self.disk.commit(partial(sqlite3.Connection.commit, self), self._changes > before)

    def patience(self):
        return self.execute("PRAGMA busy_timeout").fetchone()[0] / 1000


class Cursor(sqlite3.Cursor):
    def execute(self, statement, *values):
        self.connection.disk.before_statement(statement, self.connection.patience)
        return super().execute(statement, *values)

    def executemany(self, statement, *values):
        self.connection.disk.before_statement(statement, self.connection.patience)
        return super().executemany(statement, *values)

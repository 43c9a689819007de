"""The program that brings one folder's index up to date.

It is a process of its own, since reading a PDF can take any time. It takes its options as one JSON argument,
and prints a line for each file that it cannot read, and for an index that it has found damaged.
"""

import json
import logging
import os
import signal
import sqlite3
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from filelock import FileLock

from voice_server.documents.formats import pages_of
from voice_server.documents.passages import passages_of
from voice_server.documents.search import DAMAGED, is_passing
from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import Embedder
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import VoiceServerError
from voice_server.plain_text import one_line, without_surrogates
from voice_server.settings import Settings

FILE_SECONDS = 120
LONGEST_PASSAGE = 1000
MOST_PROBLEMS = 50  # that are named
TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, stamp TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS passages
    (id INTEGER PRIMARY KEY AUTOINCREMENT, file TEXT, page INTEGER, vector BLOB);
CREATE INDEX IF NOT EXISTS passages_by_file ON passages (file);
CREATE VIRTUAL TABLE IF NOT EXISTS words
    USING fts5(heading, text, tokenize = 'porter unicode61 remove_diacritics 2');
"""


def update(folder: Path, index: Path, embedder: Embedder | None, *, anew: bool) -> Iterator[str]:
    """Bring the index up to date, or build it `anew`, as a damaged one is. Yield what is to be logged."""
    index.parent.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(f"{index}.lock", mode=0o600):
        if damage := None if anew else _damage_in(index):
            yield DAMAGED.format(cause=damage)
        if anew or damage:
            for suffix in ("", "-wal", "-shm"):
                Path(f"{index}{suffix}").unlink(missing_ok=True)
        index.touch(0o600)
        problems = _follow(folder, index, embedder)
        yield from islice(problems, MOST_PROBLEMS)
        if more := sum(1 for _ in problems):
            yield f"{more:,} more files are left out."


def _damage_in(index: Path) -> str | None:
    """Return what is wrong with an index, if there is one, after reading all of it."""
    if not index.exists():
        return None
    if not index.stat().st_size:
        return "the file is empty"
    try:
        with closing(sqlite3.connect(index)) as db:
            db.executescript(TABLES)
            if (found := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                return one_line(found.rpartition("***")[2])
            db.execute("INSERT INTO words (words) VALUES ('integrity-check')")
            db.execute("SELECT name, stamp FROM files").fetchall()
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if is_passing(error, index):
            raise
        return str(error)
    return None


def _follow(folder: Path, index: Path, embedder: Embedder | None) -> Iterator[str]:
    """Index new and changed files and drop deleted ones. Yield a message for each file that is left out."""
    with closing(sqlite3.connect(index)) as db:
        db.executescript(TABLES)
        known, present = dict(db.execute("SELECT name, stamp FROM files")), dict(_files_in(folder))
        with db:
            for name in known.keys() - present.keys():
                _remove(db, name)
        for name, path in present.items():
            try:
                if known.get(name) != (stamp := f"{path.stat().st_size} {path.stat().st_mtime_ns}"):
                    _add(db, name, stamp, _read_in_time(path), embedder)
            except sqlite3.Error:  # which is no fault of the file's
                raise
            except Exception as error:  # a parser raises whatever it trips over
                with db:
                    _remove(db, name)
                yield f"{name} is left out: {str(error).rstrip('.') or type(error).__name__}."


def _files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for path in (Path(place, name) for name in sorted(names)):
            if not path.name.lower().startswith((".", "~$", "thumbs.db", "desktop.ini")):
                name = without_surrogates(path.relative_to(folder).as_posix())
                yield unicodedata.normalize("NFC", name), path


def _read_in_time(path: Path) -> list[str]:
    def give_up(*_: object) -> None:
        raise VoiceServerError(f"reading it took more than {FILE_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(FILE_SECONDS)
    try:
        return pages_of(path)
    finally:
        signal.alarm(0)


def _add(db: sqlite3.Connection, name: str, stamp: str, pages: list[str], embedder: Embedder | None) -> None:
    heading, rows = Path(name).stem.replace("_", " ").replace("-", " "), []
    for number, page in enumerate(pages, 1):
        for heading, whole in passages_of(without_surrogates(page), heading):  # noqa: B020
            for text in (whole[at : at + LONGEST_PASSAGE] for at in range(0, len(whole), LONGEST_PASSAGE)):
                vector = embedder and embedder.vector(f"{heading}: {text}").tobytes()
                rows.append((number if len(pages) > 1 else None, vector, heading[:200], text))
    with db:
        _remove(db, name)
        db.execute("INSERT INTO files VALUES (?, ?)", [name, stamp])
        for page_number, vector, *words in rows:
            added = db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?)", [name, page_number, vector])
            db.execute("INSERT INTO words (rowid, heading, text) VALUES (?, ?, ?)", [added.lastrowid, *words])


def _remove(db: sqlite3.Connection, name: str) -> None:
    db.execute("DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE file = ?)", [name])
    db.execute("DELETE FROM passages WHERE file = ?", [name])
    db.execute("DELETE FROM files WHERE name = ?", [name])


def main() -> None:
    os.nice(19)
    logging.disable()  # pypdf warns of every flaw that it gets past
    options, embedder = json.loads(sys.argv[1]), None
    try:
        if name := (settings := Settings(**options["settings"])).embedder:
            (embedder := load_plugin("embedder", name)(settings, Scheduler(1))).load()
        for problem in update(
            Path(options["folder"]), Path(options["index"]), embedder, anew=options["anew"]
        ):
            _tell(problem)
    except Exception as error:
        _tell(f"It could not be indexed: {getattr(error, 'strerror', None) or error}.")
        sys.exit(1)


def _tell(problem: str) -> None:
    print(json.dumps(one_line(problem[:400])), flush=True)


if __name__ == "__main__":
    main()

"""Finds passages by their words with FTS5, and by their meaning if there is an embedder."""

import re
import sqlite3
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import snowballstemmer

from voice_server.audio.frames import Samples
from voice_server.engines.protocols import Embedder

CANDIDATES, MOST_PASSAGES, MOST_TERMS = 20, 3, 16
WORDS_WEIGHT = 0.15  # of the best match by words, beside a cosine
NEAR_ENOUGH, NEAR_WITH_WORDS, COVERED = 0.35, 0.25, 0.6
PASSAGE = "SELECT file, page, vector, heading, text FROM passages JOIN words ON words.rowid = id WHERE id = ?"
DAMAGED = "The index is damaged ({cause}), and is built again."
DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}  # the last, as of a lost table
COMMON = re.compile(
    "a|an|the|and|or|but|if|so|of|to|in|on|at|by|for|with|from|about|as|is|are|was|were|be|been|am|do|does|did|"
    "have|has|had|can|could|will|would|should|may|must|i|me|my|we|us|our|you|your|it|its|they|them|their|"
    "he|she|his|her|this|that|these|those|there|here|what|when|where|who|why|how|which|much|many|any|some|"
    "not|no|yes|please|tell|know|like|want|need|get|hi|hello|thanks|thank|okay|um|uh|s|t|d|m|ll|ve|re"
)


@dataclass(frozen=True)
class Passage:
    """A short piece of a document, with its heading and the file and page that it is from."""

    source: str
    heading: str
    text: str


class Unreadable(Exception):
    """The index is damaged or absent."""


def is_passing(error: Exception, index: Path) -> bool:
    """Return whether an error is the machine's, like a lack of file descriptors, and not the index's."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
    is_damage = code & 0xFF in DAMAGE or code in (sqlite3.SQLITE_IOERR_READ, sqlite3.SQLITE_IOERR_SHORT_READ)
    return not is_damage and index.exists()


class Index:
    """A read-only view of the database that the indexer writes. Its methods block, or raise `Unreadable`."""

    def __init__(self, path: Path, embedder: Embedder | None) -> None:
        self._path, self._embedder = path.absolute(), embedder
        self._vectors = np.zeros(0, np.int64), np.zeros((0, 1), np.float32)

    def reload(self) -> None:
        """Read the passages' vectors into memory again."""
        numbers, vectors = array("q"), bytearray()
        with self._opened() as db:
            # A row at a time: converting or freeing a list of all would hold the interpreter.
            for number, vector in db.execute("SELECT id, vector FROM passages WHERE vector IS NOT NULL"):
                numbers.append(number)
                vectors += vector
            matrix = np.frombuffer(vectors, np.float32).reshape(len(numbers) or 1, -1)
            self._vectors = np.frombuffer(numbers, np.int64), matrix

    def search(self, text: str) -> list[Passage]:
        """Return the best passages for a text, best first, leaving out any that fit poorly."""
        if not (terms := terms_of(text)[:MOST_TERMS]):
            return []
        meaning = self._embedder.vector(text) if self._embedder else None
        with self._opened() as db:
            return self._search(db, meaning, terms)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True)) as db:
                yield db
        except (sqlite3.Error, ValueError, TypeError) as error:  # the last two come from a garbled row
            if is_passing(error, self._path):
                raise
            raise Unreadable(str(error)) from None

    def _search(self, db: sqlite3.Connection, meaning: Samples | None, terms: list[str]) -> list[Passage]:
        query = " OR ".join(f'"{term}"' for term in terms)
        ranked = "SELECT rowid, -rank FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?"
        by_words: dict[int, float] = dict(db.execute(ranked, [query, CANDIDATES]))
        numbers, matrix = self._vectors
        by_meaning: Iterable[int] = (
            numbers[np.argpartition(matrix @ meaning, -min(CANDIDATES, len(numbers)))[-CANDIDATES:]]
            if meaning is not None and len(numbers)
            else []
        )
        scored, best = [], max(by_words.values(), default=1.0)
        for number in {*by_words, *map(int, by_meaning)}:
            for file, page, vector, heading, words in db.execute(PASSAGE, [number]):
                covered = share_in(terms, f"{heading} {words}")
                near = float(np.frombuffer(vector, np.float32) @ meaning) if meaning is not None else None
                if _fits(near, covered):
                    score = (near or 0) + WORDS_WEIGHT * by_words.get(number, 0) / best
                    scored.append(
                        (-score, number, Passage(f"{file}, page {page}" if page else file, heading, words))
                    )
        return [passage for *_, passage in sorted(scored)[:MOST_PASSAGES]]


def terms_of(text: str) -> list[str]:
    """Return the distinct words of a text that are worth searching for."""
    return [word for word in dict.fromkeys(_words(text)) if not COMMON.fullmatch(word)]


def share_in(terms: Sequence[str], text: str) -> float:
    """Return the fraction of `terms` that occur in a text, in any form of the word."""
    stems = {_stem(word) for word in _words(text)}
    return sum(_stem(term) in stems for term in terms) / max(len(terms), 1)


def _fits(near: float | None, covered: float) -> bool:
    if near is None:
        return covered >= 0.5
    return near >= NEAR_ENOUGH or (near >= NEAR_WITH_WORDS and covered >= COVERED)


def _words(text: str) -> list[str]:
    bare = "".join(c for c in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(c))
    return re.findall(r"[^\W_]+", bare)


@lru_cache(20_000)
def _stem(word: str) -> str:
    # A stemmer has state, so threads cannot share one. No such stem is stored: FTS5 makes its own.
    return str(snowballstemmer.stemmer("english").stemWord(word))

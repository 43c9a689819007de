import asyncio
import random
import resource
import sqlite3
from contextlib import aclosing, closing

import pytest

from voice_server.documents import indexer
from voice_server.documents.library import Library
from voice_server.documents.search import Index
from voice_server.settings import Settings

PAGE = 4096


def spoil_page_of(table):
    def spoil(index):
        with closing(sqlite3.connect(index)) as db:
            (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone()
        with index.open("r+b") as file:
            file.seek((page - 1) * PAGE)
            file.write(b"\xff" * PAGE)

    return spoil


def spoil_words(index):
    with closing(sqlite3.connect(index)) as db, db:
        db.execute("UPDATE words_data SET block = zeroblob(length(block)) WHERE id > 10")


DAMAGE = {
    "garbage": lambda index: index.write_bytes(random.Random(0).randbytes(10 * PAGE)),
    "truncated": lambda index: index.write_bytes(index.read_bytes()[: 2 * PAGE + 100]),
    "emptied": lambda index: index.write_bytes(b""),
    "a page of passages": spoil_page_of("passages"),
    "a page of text": spoil_page_of("words_content"),
    "the word lists": spoil_words,
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "handbook").mkdir()
    (folder / "a.md").write_text("# Parking\n\nThe car park is free.")
    return folder


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_that_is_there_at_the_start_is_named_and_mended(folder, tmp_path, damage):
    index = tmp_path / "index.db"
    assert not [*indexer.update(folder, index, None, anew=False)]
    DAMAGE[damage](index)
    (told,) = indexer.update(folder, index, None, anew=False)
    assert told.startswith("The index is damaged (")
    assert [each.text for each in Index(index, None).search("parking")] == ["The car park is free."]
    assert not [*indexer.update(folder, index, None, anew=False)]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(DAMAGE["a page of text"], "malformed"), (lambda index: index.unlink(), "unable to open")],
    ids=["a bad page", "deleted"],
)
def test_damage_that_a_search_finds_is_named_once_and_mended(folder, tmp_path, damage, cause, caplog):
    async def scenario():
        async with aclosing(Library(folder, tmp_path / "home", None, Settings(), watches=False)) as library:
            await library.until_indexed(60)
            damage(next((tmp_path / "home").glob("*.db")))
            await asyncio.gather(*(library.search("parking") for _ in range(3)))
            await library.until_indexed(60)
            return await library.search("parking")

    assert [each.text for each in asyncio.run(scenario())] == ["The car park is free."]
    assert len(caplog.messages) == 1 and cause in caplog.text


def test_a_lack_of_file_descriptors_is_not_taken_for_damage(folder, tmp_path, caplog):
    async def scenario():
        async with aclosing(Library(folder, tmp_path / "home", None, Settings(), watches=False)) as library:
            await library.until_indexed(60)
            await library.search("parking")
            usual = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))
            try:
                with pytest.raises(sqlite3.OperationalError, match="unable to open"):
                    await library.search("parking")
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, usual)
            return await library.search("parking")

    assert [each.text for each in asyncio.run(scenario())] == ["The car park is free."]
    assert not caplog.messages


def test_a_folder_full_of_unreadable_files_gets_a_short_report(folder, tmp_path):
    for number in range(indexer.MOST_PROBLEMS + 70):
        (folder / f"{number}.jpg").touch()
    told = [*indexer.update(folder, tmp_path / "index.db", None, anew=False)]
    assert told[indexer.MOST_PROBLEMS :] == ["70 more files are left out."]

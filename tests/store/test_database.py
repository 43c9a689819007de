import asyncio
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from voice_server.errors import StoreError
from voice_server.settings import Settings
from voice_server.store.database import FILE, open_database
from voice_server.store.ledger import Ledger
from voice_server.store.records import ActionRecord, TaskRecord
from voice_server.store.schema import FORMAT_VERSION, metadata


def with_database(folder, use=lambda database: asyncio.sleep(0)):
    async def opened():
        async with open_database(Settings(data_dir=folder)) as database:
            return await use(database)

    return asyncio.run(opened())


def test_the_migrations_give_todays_tables_and_only_the_owner_can_read_them(tmp_path):
    def inspect(connection):
        context = MigrationContext.configure(connection)
        return context.get_current_revision(), compare_metadata(context, metadata)

    folder = tmp_path / "new ü ?#%41"
    assert with_database(folder, lambda database: database.run(inspect)) == (FORMAT_VERSION, [])
    assert [path.name for path in folder.iterdir() if path.stat().st_mode & 0o077] == []


def test_a_newer_format_and_a_foreign_file_are_refused_and_left_as_they_are(tmp_path):
    with_database(tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(StoreError, match="its format is 999"):
        with_database(tmp_path)
    (other := tmp_path / "other").mkdir()
    (other / FILE).write_text("my notes " * 200)
    with pytest.raises(StoreError, match="not a database"):
        with_database(other)
    assert (other / FILE).read_text() == "my notes " * 200


def test_any_text_is_stored_and_one_agent_does_not_see_anothers_tasks(tmp_path):
    async def use(database):
        await Ledger(database, "shop").save(
            task := TaskRecord("'; --\0\ud83d", entries=[{"content": "\ud83d"}])
        )
        assert await Ledger(database, "clinic").adopt() == ([], [])
        (found,), _ = await Ledger(database, "shop").adopt()
        assert found.request.startswith("'; --") and found.entries == task.entries

    with_database(tmp_path, use)


def test_a_process_that_was_taken_for_dead_can_start_no_action(tmp_path):
    async def use(database):
        sleeper, successor = Ledger(database, "shop"), Ledger(database, "shop")
        await sleeper.save(task := TaskRecord("refund"))
        await successor.heartbeat()
        await successor.adopt()
        with pytest.raises(StoreError):
            await sleeper.audit(ActionRecord(task.id, "1", "refund", "{}"))
        await successor.audit(ActionRecord(task.id, "1", "refund", "{}"))

    with_database(tmp_path, use)

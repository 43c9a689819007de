import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from programs import postgres

from voice_server.errors import StoreError
from voice_server.journal import events
from voice_server.journal.journal import Journal
from voice_server.settings import Settings
from voice_server.store import claims, forgetting
from voice_server.store.archive import Archive
from voice_server.store.database import FILE, open_database
from voice_server.store.ledger import Ledger
from voice_server.store.outbox import Room
from voice_server.store.presence import PresenceStore
from voice_server.store.projects import Project
from voice_server.store.records import ActionRecord, TaskRecord, TimerRecord
from voice_server.store.reports import Reports
from voice_server.store.results import Results
from voice_server.store.schema import FORMAT_VERSION, metadata


@pytest.fixture(scope="module")
def postgres_server():
    with postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def either(request, monkeypatch):
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres_server").url
        with psycopg.connect(url) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        monkeypatch.setenv("VOICE_SERVER_DATABASE_URL", url)


def with_database(folder, use=lambda database: asyncio.sleep(0)):
    async def opened():
        async with open_database(Settings(data_dir=folder)) as database:
            return await use(database)

    return asyncio.run(opened())


async def adopted(ledger):
    return [record async for record in ledger.adopt()]


def test_the_migrations_give_todays_tables_and_only_the_owner_can_read_them(tmp_path, either):
    def inspect(connection):
        context = MigrationContext.configure(connection)
        return context.get_current_revision(), compare_metadata(context, metadata)

    folder = tmp_path / "new ü ?#%41"
    assert with_database(folder, lambda database: database.run(inspect)) == (FORMAT_VERSION, [])
    assert [path.name for path in folder.glob("*") if path.stat().st_mode & 0o077] == []


def test_a_newer_format_and_a_foreign_file_are_refused_and_left_as_they_are(tmp_path):
    with_database(tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(StoreError, match="Its format is 999"):
        with_database(tmp_path)
    (other := tmp_path / "other").mkdir()
    (other / FILE).write_text("my notes " * 200)
    with pytest.raises(StoreError, match="not a database"):
        with_database(other)
    assert (other / FILE).read_text() == "my notes " * 200


def test_any_text_is_stored_and_one_agent_does_not_see_anothers_tasks(tmp_path, either):
    async def use(database):
        await Ledger(database, Project("shop")).save(
            task := TaskRecord("'; --\0\ud83d", entries=[{"content": "\ud83d"}])
        )
        assert await adopted(Ledger(database, Project("clinic"))) == []
        (found,) = await adopted(Ledger(database, Project("shop")))
        assert found.request.startswith("'; --") and found.entries == task.entries

    with_database(tmp_path, use)


def test_a_process_that_was_taken_for_dead_can_start_no_action(tmp_path, either):
    async def use(database):
        sleeper, successor = Ledger(database, Project("shop")), Ledger(database, Project("shop"))
        await sleeper.save(task := TaskRecord("refund"))
        await successor.lease.renew()
        await adopted(successor)
        with pytest.raises(StoreError):
            await sleeper.audit(ActionRecord(task.id, "1", "refund", "{}"))
        await successor.audit(ActionRecord(task.id, "1", "refund", "{}"))

    with_database(tmp_path, use)


def test_servers_that_start_together_share_out_what_a_dead_one_left_and_a_claim_once(tmp_path, either):
    async def race():
        async with AsyncExitStack() as stack:
            opening = (
                stack.enter_async_context(open_database(Settings(data_dir=tmp_path))) for _ in range(4)
            )
            databases = await asyncio.gather(*opening)
            dead, living = (
                Ledger(databases[0], Project("shop")),
                [Ledger(each, Project("shop")) for each in databases],
            )
            for number in range(30):
                await dead.save(TaskRecord(str(number)))
                await dead.add_timer(TimerRecord(0, str(number), False))
            await asyncio.gather(*(each.lease.renew() for each in living))
            taken = [record for some in await asyncio.gather(*map(adopted, living)) for record in some]
            timers = [record for record in taken if isinstance(record, TimerRecord)]
            assert (len(taken), len(timers)) == (60, 30)
            fired = await asyncio.gather(*(each.end_timer(timer) for timer in timers for each in living))
            won = await asyncio.gather(*(claims.claim(each, "a", each.now() + 60, "b") for each in databases))
            assert (sum(fired), sum(won), await claims.look_up(databases[1], "a")) == (30, 1, "b")
            await claims.renew(databases[0], "a", 0)
            assert await claims.look_up(databases[1], "a") is None

    asyncio.run(race())


def test_a_call_is_kept_reported_and_forgotten(tmp_path, either):
    async def use(database):
        archive, reports, journal = (
            Archive(database, Project("shop")),
            Reports(database, Project("shop"), Settings()),
            Journal(),
        )
        for event in (events.TurnEnded(1, "caf\u00e9\0", "text"), events.CallEnded("Done.")):
            journal.record(event)
        await archive.keep("c1", "ada", journal, journal.record)
        await reports.save(report := {"id": "c1", "summary": "\0\ud83d"}, to_post=True)
        assert await archive.journal("c1") == [event.to_json() for event in journal.events]
        assert [call.id for call in await archive.calls(5, "c")] == ["c1"]
        [post] = await reports.take_due(Room(1, 1))
        assert (post.message, post.is_new, await reports.take_due(Room(1, 1))) == (report, True, [])
        await reports.put_off(post, 0, failed=True)
        assert await reports.take_due(Room(1, 0)) == []
        assert [post.tries for post in await reports.take_due(Room(0, 1))] == [1]
        assert await forgetting.expire(database, tmp_path, 3600, Project("shop")) == 0
        assert (await forgetting.forget(database, tmp_path, Project("shop"), callers=["ada"])).calls == 1
        assert await archive.journal("c1") is None

    with_database(tmp_path, use)


def test_a_result_that_its_webhook_will_not_take_is_left_for_its_caller(tmp_path, either):
    async def use(database):
        ledger = Ledger(database, Project("shop"))
        await ledger.save(TaskRecord("Order.", "ada", status="done", result="Tea.", finished=database.now()))
        results = Results(ledger, 3600, lambda task_id: False)
        [post] = await results.take_due(Room(1, 1))
        await results.close(post, accepted=False)
        database.now = lambda: post.message["finished"] + 600
        assert await results.take_due(Room(1, 1)) == []
        assert [task.result for task in await ledger.untold("ada")] == ["Tea."]

    with_database(tmp_path, use)


def test_servers_mark_their_calls_ask_each_other_to_stop_and_correct_a_report(tmp_path, either):
    async def use(database):
        project, journal = Project("shop"), Journal()
        presence, reports = PresenceStore(database, project), Reports(database, project, Settings())
        journal.record(events.CallEnded("Done."))
        await Archive(database, project).keep("c1", "ada", journal, journal.record)
        [before] = await presence.unreported()
        assert (await presence.mark(["c1"], []), await presence.mark(["c2"], ["c2"])) == (True, False)
        [after] = await presence.unreported()
        saved = [
            await reports.save_recovered({"id": "c1"}, each.seen, to_post=True) for each in (before, after)
        ]
        assert (saved, await reports.count()) == ([False, True], (1, 0))
        [recovered] = await reports.take_due(Room(1, 1))
        await reports.save({"id": "c1"}, to_post=True)
        await reports.close(recovered, accepted=True)
        assert [post.message for post in await reports.take_due(Room(1, 1))] == [
            {"id": "c1", "corrects": True}
        ]

        await presence.probe()
        for subject in ("0" * 32, "f" * 32, "a1"):
            await presence.ask_to_stop(subject)
        await presence.withdraw_request("a1")
        assert sorted(await presence.asked_to_stop()) == ["0" * 32, "f" * 32]

    with_database(tmp_path, use)

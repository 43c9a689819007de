"""A store that is locked, damaged, or busy with a long deletion."""

import asyncio
import threading
import time
from contextlib import contextmanager
from itertools import pairwise

import psycopg
import pytest
from failing_stores import damage_page_with, locked
from programs import postgres
from scenarios import virtual
from servers import eventually, fake_server, in_real_time, with_steps
from sqlalchemy import event, func, insert, select, update
from stored import query
from tooled import LOOK_UP, Shop

from voice_server.errors import StoreError, VoiceServerError
from voice_server.journal.journal import Journal
from voice_server.settings import Settings
from voice_server.store import claims, forgetting, lane
from voice_server.store.archive import Archive
from voice_server.store.database import open_database
from voice_server.store.ledger import Ledger
from voice_server.store.projects import Project
from voice_server.store.records import TaskRecord, TimerRecord
from voice_server.store.schema import calls, events, tasks

SHOP = Project("shop")


def add_calls(database, count, length):
    def write(connection):
        call = {"agent": "shop", "caller": "ada", "started": 1, "seen": 2, "ended": 2}
        connection.execute(insert(calls), [call | {"id": f"c{n}"} for n in range(count)])
        lines = [{"call_id": f"c{n}", "number": k, "json": "{}"} for n in range(count) for k in range(length)]
        connection.execute(insert(events), lines)

    return database.run(write)


@contextmanager
def a_store(kind, data_dir):
    """Yield a store's settings, and a context manager that locks it."""
    if kind == "sqlite":
        yield Settings(), lambda: locked(data_dir)
        return
    with postgres() as server:

        @contextmanager
        def lock():
            with psycopg.connect(server.url) as other:
                other.execute("LOCK TABLE calls, tasks IN EXCLUSIVE MODE")
                yield

        yield Settings(database_url=server.url), lock


@in_real_time
async def test_a_locked_store_refuses_a_task_for_good_and_is_still_read(data_dir, caplog):
    async with fake_server((shop := Shop(0)).agent, with_steps(LOOK_UP)) as http:
        with locked(data_dir):
            for refused in await asyncio.gather(*(http.post("/tasks", json={"text": "Go."}) for _ in "abc")):
                assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
            assert (await http.get("/calls")).json() == []
            assert "locked" in (await http.get("/readyz")).json()["store"] and "locked" in caplog.text
        stored = "SELECT status, delivery FROM tasks"
        await eventually(lambda: query(data_dir, stored) == [("failed", "stale")] * 3)
        assert "degraded" not in (await http.get("/readyz")).json() and shop.ran == []


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@in_real_time
async def test_a_write_that_is_refused_under_a_lock_never_lands_and_one_that_is_retried_does(data_dir, kind):
    with a_store(kind, data_dir) as (settings, lock):
        async with open_database(settings) as database:
            with lock():
                database.patience = 0.2
                Ledger(database, SHOP).save(TaskRecord("Go."))
                with pytest.raises(StoreError, match="busy"):
                    await add_calls(database, 1, 1)
            database.patience = 10
            await database.flush()
            counts = [select(func.count()).select_from(table) for table in (calls, tasks)]
            assert await database.read(lambda db: [*map(db.scalar, counts)]) == [0, 1]


@in_real_time
async def test_a_call_is_listed_as_soon_as_it_is_kept_although_the_disk_is_slow(monkeypatch):
    monkeypatch.setattr("voice_server.store.database.OWN_WRITES_SECONDS", 30)
    async with open_database(Settings()) as database:
        database.patience, archive = 30, Archive(database, SHOP)
        database.run(lambda _: time.sleep(0.1))
        keeping = asyncio.create_task(archive.keep("c1", None, Journal(), print))
        await asyncio.sleep(0)
        assert [call.id for call in await archive.calls(5)] == ["c1"]
        keeping.cancel()


@in_real_time
async def test_only_so_many_transactions_wait_for_a_disk_that_hangs(monkeypatch):
    monkeypatch.setattr(lane, "MOST_WAITING", 10)
    async with open_database(Settings()) as database:
        mended, ran = threading.Event(), []
        hanging = database.run(lambda _: mended.wait(30), patience=30)
        waiting = [database.run(ran.append, patience=0.1) for _ in range(20)]
        errors = [str(error) for error in await asyncio.gather(*waiting, return_exceptions=True)]
        mended.set()
        await hanging, await database.run(lambda _: None, patience=30)
        assert sum("10 transactions wait" in error for error in errors) == 11 and not ran


@pytest.mark.parametrize("deletion", ["retention", "forget"])
@pytest.mark.parametrize(("count", "length"), [(1000, 3), (1, 10_000)])
@virtual
async def test_a_long_deletion_is_many_short_transactions_with_the_lock_free_between(
    tmp_path, deletion, count, length
):
    async with open_database(None) as database:
        await add_calls(database, count, length)
        commits, clock = [], asyncio.get_running_loop().time
        raw = database._engine.raw_connection().driver_connection
        commits.append((-1, raw.total_changes))
        event.listen(database._engine, "commit", lambda _: commits.append((clock(), raw.total_changes)))
        if deletion == "retention":
            assert await forgetting.expire(database, tmp_path, 60, SHOP) == count
        else:
            assert (await forgetting.forget(database, tmp_path, SHOP, callers=["ada"])).calls == count
        steps = [(t, rows - before) for (_, before), (t, rows) in pairwise(commits) if rows > before]
        assert sum(rows for _, rows in steps) == count * (length + 1)
        assert max(rows for _, rows in steps) <= 2100 and len({t for t, _ in steps}) == len(steps)


@virtual
async def test_deleting_ten_times_the_calls_is_ten_times_the_work(tmp_path):
    async def work_for(count):
        async with open_database(None) as database:
            await add_calls(database, count, 2)
            ledger, steps = Ledger(database, SHOP), []
            row = ledger._task_row(TaskRecord("Go.", "ada", status="done", finished=2))
            own = [row | {"id": f"t{n}", "call_id": f"c{n}"} for n in range(count)]
            await database.run(lambda db: db.execute(insert(tasks), own))
            database._engine.raw_connection().set_progress_handler(lambda: steps.append(1), 100)
            assert await forgetting.expire(database, tmp_path, 60, SHOP) == count
            return len(steps)

    assert await work_for(3000) < 12 * await work_for(300)


@in_real_time
async def test_a_bad_page_and_a_bad_row_are_named_and_the_rest_is_taken_over(data_dir, caplog):
    async with open_database(Settings()) as database:
        dead = Ledger(database, Project("test"))
        for number in range(12):  # each fills a page
            text = f"Job number {number}. {'.' * 1200}"
            await dead.save(
                TaskRecord(
                    f"{number}",
                    id=f"t{number}",
                    entries=[{"role": "user", "content": text}],
                    result=" " * 1200,
                )
            )
        await dead.add_timer(TimerRecord(0, "Ring.", True))
    query(data_dir, "UPDATE tasks SET origin = '{broken' WHERE id = 't9'")
    query(data_dir, "UPDATE tasks SET entries = '7' WHERE id = 't10'")
    damage_page_with(data_dir, "Job number 4.")
    async with fake_server(Shop().agent, with_steps(*["Done."] * 20)) as http:

        def ended():
            ids = (f"t{number}" for number in range(12) if number not in (4, 9, 10))
            return [query(data_dir, "SELECT status FROM tasks WHERE id = ?", each)[0][0] for each in ids]

        await eventually(lambda: ended() == ["done"] * 9, 30)
        await eventually(lambda: not query(data_dir, "SELECT id FROM timers"), 30)
        assert "malformed" in (await http.get("/readyz")).json()["store"]
    assert "t4 of tasks cannot be taken over. The database is damaged: database disk image" in caplog.text
    assert all(f"{each} of tasks cannot be taken over" in caplog.text for each in ("t9", "t10"))


@virtual
async def test_a_live_call_is_not_forgotten_just_after_the_clock_has_jumped(tmp_path):
    async def keep_alive():
        while True:
            await asyncio.sleep(1)
            await database.run(lambda db: db.execute(update(calls).values(seen=database.now(), ended=None)))

    async with open_database(None) as database:
        await add_calls(database, 1, 1)
        alive, now = asyncio.create_task(keep_alive()), database.now
        await asyncio.sleep(1.5)
        database.now = lambda: now() + 3600
        with pytest.raises(VoiceServerError, match="is live"):
            await forgetting.forget(database, tmp_path, SHOP, call_id="c0")
        alive.cancel()
        database.now = now
        assert (await forgetting.forget(database, tmp_path, SHOP, call_id="c0")).calls == 1


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@in_real_time
async def test_a_live_call_is_not_forgotten_while_a_lock_keeps_its_server_from_writing(
    data_dir, monkeypatch, kind
):
    monkeypatch.setattr("voice_server.store.leases.ROUND_SECONDS", 0.2)
    with a_store(kind, data_dir) as (settings, lock):
        async with open_database(settings) as server, open_database(settings, patience=30) as command:
            await add_calls(server, 1, 1)
            await server.run(lambda db: db.execute(update(calls).values(ended=None)))
            with lock():
                forget = asyncio.create_task(forgetting.forget(command, data_dir, SHOP, call_id="c0"))
                await asyncio.sleep(1.5)  # longer than the watch
            await server.run(lambda db: db.execute(update(calls).values(seen=server.now())), patience=30)
            with pytest.raises(VoiceServerError, match="is live"):
                await forget


@virtual
async def test_an_idle_server_learns_that_a_full_disk_has_room_again():
    async with open_database(None) as database:
        raw = database._engine.raw_connection().driver_connection
        await database.run(lambda _: raw.execute("PRAGMA max_page_count = 1"))  # no more than it has
        with pytest.raises(StoreError, match="full"):
            await add_calls(database, 100, 100)
        await asyncio.sleep(9)
        assert database.failing
        await database.read(lambda _: raw.execute("PRAGMA max_page_count = 100000"))
        await asyncio.sleep(3)
        assert not database.failing


@virtual
async def test_a_spent_token_stays_spent_when_the_clock_jumps_and_is_set_back():
    async with open_database(None) as database:
        now = database.now
        assert await claims.claim(database, "token a", now() + 300)
        database.now = lambda: now() + 3600
        assert await claims.claim(database, "token b", database.now() + 300)
        database.now = now
        assert not await claims.claim(database, "token a", now() + 300)

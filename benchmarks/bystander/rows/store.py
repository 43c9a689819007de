"""Rows in which the store is locked, full, damaged or busy, or much is due at once."""

import asyncio
import resource
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, insert

from benchmarks.bystander.row import Options, Row, Scene, WrongOutcome, event_on, expect
from voice_server import Agent, tool
from voice_server.engines.engines import Engines
from voice_server.engines.protocols import Entry, Thought, ToolCall, ToolSpec
from voice_server.settings import Settings
from voice_server.store import schema
from voice_server.store.database import FILE, open_database
from voice_server.store.ledger import Ledger
from voice_server.store.projects import Project
from voice_server.store.records import TaskRecord, TimerRecord
from voice_server.testing import FakeReasoner

PROJECT = Project("bystander")
LOCKED_SECONDS, OLD_CALLS, EVENTS_EACH, TIMERS, MAX_TASKS, LEFT_TASKS = 32, 50_000, 20, 500, 8, 200


@tool
async def order() -> str:
    """Place an order."""
    return "Ordered."


class _Reasoner(FakeReasoner):
    """It answers with the number of thoughts that were under way, after one call of the tool."""

    thinking = 0

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        self.thinking += 1
        at_once = self.thinking
        await asyncio.sleep(self.delay)
        self.thinking -= 1
        return Thought(str(at_once), [ToolCall("order", "{}")] * (entries[-1]["role"] == "user"))


def _agent(data_dir: Path, engines: Engines, thinking_seconds: float = 0.1) -> Agent:
    engines.reasoner = _Reasoner(delay=thinking_seconds)
    return Agent("Be brief.", tools=[order])


def _connected(data_dir: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(data_dir / FILE, timeout=30, isolation_level=None))


def _query(scene: Scene, statement: str, *values: object) -> Any:
    with _connected(scene.data_dir) as db:
        return next(iter(db.execute(statement, values).fetchone() or ()), None)


async def _until(condition: Callable[[], object], otherwise: str, seconds: int = 60) -> None:
    for _ in range(4 * seconds):
        if condition():
            return
        await asyncio.sleep(0.25)
    raise WrongOutcome(otherwise)


async def _finished_task(scene: Scene) -> float:
    """Run a task with one action, and return the seconds that it took."""
    began = time.monotonic()
    posted = await scene.http.post("/tasks", json={"text": "Order."})
    expect(posted.status_code == 202, f"A task got {posted.status_code}.")
    done = partial(_query, scene, "SELECT status = 'done' FROM tasks WHERE id = ?", posted.json()["id"])
    await _until(done, "A task did not finish.")
    return time.monotonic() - began


async def _locked(scene: Scene) -> str:
    waits, until = [], time.monotonic() + LOCKED_SECONDS
    with _connected(scene.data_dir) as other:
        other.execute("BEGIN IMMEDIATE")
        async with scene.call() as line:
            await scene.type(line, "order")
            await event_on(line, 10, type="task", status="failed")
            said = await event_on(line, 20, type="reply_ended", cut=False)
        while (began := time.monotonic()) < until:
            refused = await scene.http.post("/tasks", json={"text": "Order."})
            waits.append(time.monotonic() - began)
            expect(refused.status_code == 503 and "Retry-After" in refused.headers, "A task was not refused.")
            expect((await scene.http.get("/calls")).status_code == 200, "The calls could not be read.")
    expect(said and max(waits) < 3, f"A refusal took {max(waits):.1f} s.")
    await _finished_task(scene)
    expect(_query(scene, "SELECT count(*) FROM actions WHERE outcome = 'done'") == 1, "A refused task ran.")
    return f"refused aloud; {len(waits)} times 503, within {max(waits):.1f} s"


@contextmanager
def _no_file_grows(pid: int) -> Iterator[None]:
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


async def _full_disk(scene: Scene) -> str:
    with _no_file_grows(scene.server.pid):
        async with scene.call() as line:
            await scene.type(line, "Remember the milk.")
            await event_on(line, type="reply_ended")
            await event_on(line, type="error", source="store")
        await asyncio.sleep(10)
    call_id = line.location[-32:]
    await _until(
        partial(_query, scene, "SELECT report FROM calls WHERE id = ?", call_id), "It has no report."
    )
    stored = (await scene.http.get(f"/calls/{call_id}/events")).text
    expect("Remember the milk." in stored and "call_ended" in stored, "Its turns were not written.")
    return "its turns and its report are written"


@asynccontextmanager
async def _with_old_calls(data_dir: Path) -> AsyncIterator[Options]:
    def write(connection: Connection) -> None:
        call, line = {"agent": PROJECT.id, "started": 1, "seen": 2, "ended": 2, "to_post": False}, "x" * 150
        for first in range(0, OLD_CALLS, 1000):
            ids = [f"{number:032x}" for number in range(first, first + 1000)]
            connection.execute(insert(schema.calls), [call | {"id": each} for each in ids])
            rows = [{"call_id": each, "number": n, "json": line} for each in ids for n in range(EVENTS_EACH)]
            connection.execute(insert(schema.events), rows)

    async with open_database(Settings(data_dir=data_dir)) as database:
        await database.run(write)
    yield {"retention_days": 1}


async def _retention(scene: Scene) -> str:
    tasks, writes = [], []
    while _query(scene, "SELECT 1 FROM calls WHERE started = 1 LIMIT 1"):
        tasks.append(await _finished_task(scene))
        began = time.monotonic()
        await asyncio.to_thread(_query, scene, "BEGIN IMMEDIATE")
        writes.append(time.monotonic() - began)
    expect(tasks, "Retention was over before anything was tried beside it.")
    outcome = f"a task took at most {max(tasks):.1f} s, and another process's write {max(writes):.2f} s"
    expect(max(tasks) < 2 and max(writes) < 2, outcome)
    return outcome


@asynccontextmanager
async def _with_timers(data_dir: Path) -> AsyncIterator[Options]:
    async with open_database(Settings(data_dir=data_dir)) as database:
        ledger, due = Ledger(database, PROJECT), database.now() + 20
        for number in range(TIMERS):
            await ledger.add_timer(TimerRecord(due, f"Order {number}.", True, f"caller {number}"))
    yield {"max_tasks": MAX_TASKS}


async def _timers(scene: Scene) -> str:
    done = "SELECT count(DISTINCT request) FROM tasks WHERE status = 'done'"
    await _until(lambda: _query(scene, done) == TIMERS, "Some timers were lost.", 180)
    expect(_query(scene, "SELECT count(*) FROM actions") == TIMERS, "Some timers ran twice.")
    most = _query(scene, "SELECT max(CAST(result AS INTEGER)) FROM tasks")
    expect(most <= MAX_TASKS, f"There were {most} thoughts at once.")
    return f"each ran once, {most} at a time"


@asynccontextmanager
async def _with_bad_page(data_dir: Path) -> AsyncIterator[Options]:
    async with open_database(Settings(data_dir=data_dir)) as database:
        ledger = Ledger(database, PROJECT)
        for number in range(LEFT_TASKS):  # each fills a page
            entries = [{"role": "user", "content": f"Order number {number}.{' ' * 2500}"}]
            await ledger.save(TaskRecord("Order.", id=f"t{number}", entries=entries))
    with _connected(data_dir) as db:
        (size,) = db.execute("PRAGMA page_size").fetchone()
    with (data_dir / FILE).open("r+b") as file:
        file.seek(file.read().index(b"Order number 7.") // size * size)
        file.write(b"\xff" * size)
    yield {}


async def _bad_page(scene: Scene) -> str:
    done = "SELECT count(DISTINCT task_id) FROM actions WHERE outcome = 'done'"
    await _until(lambda: _query(scene, done) == LEFT_TASKS - 1, "The other tasks were not taken over.")
    cause = (await scene.http.get("/readyz")).json().get("store", "")
    expect("malformed" in cause, "/readyz does not name the cause.")
    return f"the other {LEFT_TASKS - 1} tasks ran; {cause}"


ROWS = [
    Row("locked-store", _locked, agent=_agent),
    Row("full-disk", _full_disk, agent=_agent),
    Row("retention", _retention, _with_old_calls, _agent),
    Row("timers-due-together", _timers, _with_timers, _agent),
    Row("bad-database-page", _bad_page, _with_bad_page, _agent),
]

"""Work is counted, in lines of Python or steps of SQLite, when a job is many times its size."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from scenarios import virtual
from sqlalchemy import Engine, event

import voice_server
from benchmarks.operations.scaling.calls import talk
from benchmarks.operations.scaling.stored_calls import stored_calls
from voice_server.conversation.history import History
from voice_server.journal.events import ReplyEnded, Routed, TurnEnded
from voice_server.tasks import call_audience

PACKAGE = str(Path(voice_server.__file__).parent)


@contextmanager
def counting_lines(counts):
    def count(frame, kind, argument):
        counts[-1] += 1
        return count

    counts.append(0)
    before = sys.gettrace()
    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.startswith(PACKAGE) else None)
    try:
        yield
    finally:
        sys.settrace(before)


def test_a_turn_costs_the_history_no_more_in_a_call_that_is_ten_times_as_long():
    history, counts = History(lambda: 500, lambda: ("talk", "work")), []

    def take_turns(first, last):
        for turn in range(first, last):
            history.read(TurnEnded(turn, f"My order is {turn}. When does it come?", "text"))
            history.read(Routed(turn, "work"))
            history.prompt()
            history.read(ReplyEnded(turn, "Soon.", "", False))
            assert history.last_reply == "Soon."

    for first, last in ((0, 100), (150, 1450)):
        take_turns(first, last)
        with counting_lines(counts):
            take_turns(last, last + 50)
    assert counts[1] < 1.2 * counts[0]


@pytest.mark.parametrize("way", ["small", "capable"])
@virtual
async def test_a_turn_with_a_tool_costs_no_more_late_in_a_call(way, monkeypatch):
    monkeypatch.setattr(call_audience, "REMEMBERED_TASKS", 3)
    counts = []
    async with talk(way, 2, context=1500) as call:
        for turns in (14, 30):
            await call.take_turns(turns)
            with counting_lines(counts):
                await call.take_turns(4)
        tasks = call.call._parts.tasks.audience.tasks
    assert counts[1] < 1.2 * counts[0]
    assert len(tasks) <= 6 and all(len(task.record.entries) <= 4 for task in tasks)


@pytest.mark.parametrize("way", ["small", "capable"])
@virtual
async def test_ten_times_the_tools_cost_less_than_ten_times_as_much(way):
    counts = []
    for tools in (20, 200):
        with counting_lines(counts):
            async with talk(way, tools, context=64_000) as call:
                await call.take_turns(2)
    assert counts[1] < 5 * counts[0]


@virtual
async def test_no_usual_query_reads_more_of_a_store_that_is_ten_times_as_large(monkeypatch):
    monkeypatch.setattr("benchmarks.operations.scaling.stored_calls.IDLE_SECONDS", 12)
    monkeypatch.setattr("voice_server.server.reports.TIDY_SECONDS", 10)
    steps, statement = [], [""]

    def count():
        steps[-1][statement[0]] = steps[-1].get(statement[0], 0) + 1

    def watch(connection, cursor, text, *_):
        statement[0] = text
        cursor.connection.set_progress_handler(count, 100)

    for calls in (300, 3000):
        async with stored_calls(calls) as server:
            steps.append({})
            event.listen(Engine, "before_cursor_execute", watch)
            try:
                for work in (server.place_call, server.list_calls, server.read_call, server.stay_idle):
                    await work()
            finally:
                event.remove(Engine, "before_cursor_execute", watch)
    usual, tenfold = steps
    assert usual and not {text: n for text, n in tenfold.items() if n > 2 * usual.get(text, 0) + 20}

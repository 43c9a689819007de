"""Reading a long call's journal, from memory and from the store, and the bound on its size."""

import asyncio
from itertools import pairwise

import pytest
from scenarios import AGENT, virtual
from servers import an_offer, fake_server, in_real_time, journal_in
from stored import query

from voice_server.journal import callers_view, events, journal, reading
from voice_server.journal.journal import Journal
from voice_server.server.call_manager import CallManager
from voice_server.store.archive import Archive
from voice_server.testing import simulate

AS_CALLER = {"Resume-Key": "k" * 22}
LONG = [
    events.TurnEnded(1, "Order tea.", "text"),
    *[events.WordsHeard(1, "word ")] * 5000,
    events.TaskChanged("a", "Order tea.", "working"),
    events.TaskChanged("b", "Check for fraud.", "working"),
]


async def a_long_call(http, monkeypatch):
    """Place a call that never connects, and fill its journal. Return its path."""
    calls, attach = [], CallManager.attach
    monkeypatch.setattr(CallManager, "attach", lambda *given: calls.append(given[1]) or attach(*given))
    headers = AS_CALLER | {"Content-Type": "application/sdp"}
    placed = await http.post("/calls", content=await an_offer(), headers=headers)
    for event in LONG:
        calls[0].journal.record(event)
    return placed.headers["location"]


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
    return calls


@in_real_time
async def test_the_end_of_a_long_journal_is_read_without_the_rest(monkeypatch):
    async def check(headers, requests):
        whole = journal_in(await http.get(f"{path}/events", headers=headers))
        seen = [each["type"] for each in whole].index("task")
        with monkeypatch.context() as patch:
            viewed = count_calls(patch, callers_view.CallersView, "of")
            parsed = count_calls(patch, reading, "_readers")
            rest = journal_in(await http.get(f"{path}/events", params={"seen": seen}, headers=headers))
        assert seen > 5000 and rest[: len(whole) - seen] == whole[seen:]
        assert [each["request"] for each in rest[:2]] == requests
        assert len(viewed) <= len(rest) and len(parsed) <= len(rest) + 1  # and the one turn

    async def check_both_views():
        await check({}, ["Order tea.", "Check for fraud."])
        await check(AS_CALLER, ["Order tea.", ""])

    async with fake_server() as http:
        path = await a_long_call(http, monkeypatch)
        await check_both_views()
    async with fake_server() as http:
        await check_both_views()


@in_real_time
async def test_a_stored_journal_is_read_in_pages_and_not_at_all_to_see_that_it_exists(monkeypatch):
    async def spy(*given):
        pages.append(await read(*given))
        return pages[-1]

    async with fake_server() as http:
        path = await a_long_call(http, monkeypatch)
        live = (await http.get(f"{path}/timeline")).json()
    pages, read = [], Archive.page
    monkeypatch.setattr(Archive, "page", spy)
    async with fake_server() as http:
        assert (await http.delete(path)).status_code == 204
        assert (await http.post(f"{path}/events", json={"type": "paid"})).status_code == 409
        assert (await http.get(f"{path}/recording")).status_code == 404
        assert not pages
        *readings, stored = await asyncio.gather(
            *(http.get(f"{path}/{route}") for route in ("events", "events", "timeline"))
        )
    assert readings[0].text == readings[1].text and journal_in(readings[0])[-1]["type"] == "call_ended"
    assert len(stored.json()["lanes"]["agent"]) == len(live["lanes"]["agent"]) == 5000
    assert {item[1] for item in stored.json()["lanes"]["tasks"]} == {stored.json()["seconds"]}
    assert max(len(page.lines) for page in pages if page) <= 500


@virtual
async def test_other_tasks_run_while_a_backlog_is_followed():
    async def follow():
        async for event in long.follow():
            followed.append(event)

    long, followed, progress = Journal(), [], [0]
    for event in (*LONG, events.CallEnded("Done.")):
        long.record(event)
    following = asyncio.create_task(follow())
    while not following.done():
        await asyncio.sleep(0)
        progress.append(len(followed))
    assert followed == long.events and max(b - a for a, b in pairwise(progress)) < 50


@pytest.mark.parametrize(
    ("limit", "value", "data"),
    [("MOST_EVENTS", 200, None), ("MOST_BYTES", 2**20, "a" * 10_000), ("MOST_BYTES", 2**20, [[]] * 200)],
    ids=["many", "long", "nested"],
)
@virtual
async def test_a_call_whose_journal_is_full_is_ended_and_says_why(limit, value, data, monkeypatch):
    monkeypatch.setattr(journal, limit, value)
    async with simulate(AGENT) as caller:
        for _ in range(300):
            caller.send_message("note", data)
            await asyncio.sleep(0.5)
        *before, last = caller.events()
    assert last.reason == events.TOO_MANY_EVENTS and len(before) < 210


@virtual
async def test_a_call_of_over_four_hours_may_have_more_events(monkeypatch):
    monkeypatch.setattr(journal, "MOST_EVENTS", 100)
    long = Journal()
    for _ in range(150):
        long.record(events.TextShown("Hi"))
    assert long.is_full
    await asyncio.sleep(2 * journal.LIMITED_SECONDS)
    assert not long.is_full


def test_a_view_that_starts_late_shows_the_same_requests_as_one_from_the_start():
    turns = [events.TurnEnded(n, f"{n} {'word ' * 700}end {n}.", "text") for n in range(40)]
    tasks = [events.TaskChanged("a", f"end {n}.", "working") for n in range(40)]
    whole = callers_view.callers_view([*turns, *tasks])[40:]
    assert [*map(callers_view.CallersView(reversed(turns)).of, tasks)] == whole
    assert (whole[0].request, whole[-1].request) == ("", "end 39.")


@in_real_time
async def test_a_stored_journal_whose_numbers_have_a_gap_gives_each_event_once(data_dir, monkeypatch):
    async with fake_server() as http:
        path = await a_long_call(http, monkeypatch)
    query(data_dir, "DELETE FROM events WHERE number < 2000")
    stored = [line for (line,) in query(data_dir, "SELECT json FROM events ORDER BY number")]
    async with fake_server() as http:
        assert (await http.get(f"{path}/events")).text.splitlines() == stored
        drawn = (await http.get(f"{path}/timeline")).json()["lanes"]["agent"]
    assert len(drawn) == sum(f'"{events.WordsHeard.type}"' in line for line in stored)

"""Two servers on one store: requests about the other's calls, jumps of the clock, and one true report."""

import asyncio
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from servers import an_offer, eventually, fake_server, in_real_time, journal_in, with_steps
from stand_ins.webhook_receiver import WebhookReceiver
from stored import query

from voice_server import Agent, tool
from voice_server.errors import StoreError
from voice_server.server import presence, reports
from voice_server.store import database
from voice_server.store.presence import PresenceStore
from voice_server.store.reports import Reports
from voice_server.testing import use

SECRET = "whsec_bWFkZSB1cCBmb3IgYSB0ZXN0"
OFFERING = {"Resume-Key": "k" * 22, "Content-Type": "application/sdp"}
ROUNDS = 20  # after which a call is abandoned


@pytest.fixture(autouse=True)
def rounds(monkeypatch):
    """Make the servers' rounds quick. The result waits until they have had enough to abandon a call."""
    for name, value in {"ROUND_SECONDS": 0.01, "ABANDONED_ROUNDS": ROUNDS, "POLL_SECONDS": 0.01}.items():
        monkeypatch.setattr(presence, name, value)
    monkeypatch.setattr(reports, "ROUND_SECONDS", 0.01)
    looks, look = [], PresenceStore.asked_to_stop
    monkeypatch.setattr(PresenceStore, "asked_to_stop", lambda self: looks.append(1) or look(self))

    async def wait():
        looks.clear()
        await eventually(lambda: len(looks) > 2 * 2 * ROUNDS)

    return wait


@pytest.fixture
def clock(monkeypatch):
    """The stores' wall clock, which is ahead by its `jump`."""
    clock = SimpleNamespace(**vars(time) | {"jump": 0, "time": lambda: time.time() + clock.jump})
    monkeypatch.setattr(database, "time", clock)
    return clock


@pytest.fixture
def receiver():
    with WebhookReceiver(SECRET) as receiver:
        yield receiver


def reporting_to(receiver):
    return fake_server(call_webhook=receiver.url, webhook_secret=SECRET)


async def a_call(http):
    return (await http.post("/calls", content=await an_offer(), headers=OFFERING)).headers["location"]


async def a_crashed_call(data_dir):
    async with fake_server() as http:
        path = await a_call(http)
    query(data_dir, "UPDATE calls SET ended = NULL, report = NULL, to_post = NULL")
    query(data_dir, "DELETE FROM events WHERE json LIKE '%call_ended%'")
    return path


async def statuses_of_inputs(http, path):
    answers = await asyncio.gather(
        http.post(f"{path}/events", json={"type": "text", "text": "Hello."}),
        http.post(f"{path}/images", content=b"picture"),
        http.put(path, content=await an_offer(), headers=OFFERING),
    )
    return {answer.status_code for answer in answers}


def outcomes(receiver):
    return [message["outcome"] for message in receiver.messages]


@in_real_time
async def test_another_servers_call_is_said_to_be_live_and_can_be_hung_up():
    async with fake_server() as own, fake_server() as other:
        path = await a_call(own)
        assert await statuses_of_inputs(other, path) == {421}
        while not (await other.get("/calls")).json()[0]["live"]:
            await asyncio.sleep(0.01)
        assert (await other.delete(path, headers=OFFERING)).status_code == 204
        assert journal_in(await own.get(f"{path}/events"))[-1]["reason"] == "The caller hung up."
        assert await statuses_of_inputs(other, path) == {409}


@in_real_time
async def test_a_hang_up_that_the_calls_server_does_not_carry_out_is_not_confirmed(monkeypatch):
    monkeypatch.setattr(presence, "ANSWER_SECONDS", 0.2)
    monkeypatch.setattr(presence.Presence, "_obey", lambda self: asyncio.sleep(0))
    async with fake_server() as own, fake_server() as other:
        assert (await other.delete(await a_call(own))).status_code == 503


@in_real_time
async def test_another_servers_task_is_cancelled():
    @tool(read_only=True)
    async def search() -> str:
        """Search for ever."""
        await asyncio.sleep(60)

    agent = Agent("Be brief.", tools=[search])
    async with (
        fake_server(agent, with_steps(use("search"))) as own,
        fake_server(agent, with_steps()) as other,
    ):
        path = (await own.post("/tasks", json={"text": "Search."})).headers["location"]
        assert (await other.delete(path)).status_code == 204
        assert (await own.get(path)).json()["status"] == "cancelled"


@pytest.mark.parametrize("jump", [0, -3600])
@in_real_time
async def test_a_call_whose_server_crashed_has_ended_and_is_reported_once(jump, data_dir, clock, receiver):
    path, clock.jump = await a_crashed_call(data_dir), jump
    async with reporting_to(receiver) as http, reporting_to(receiver):
        assert await statuses_of_inputs(http, path) == {409}
        assert (await http.delete(path)).status_code == 204
        await eventually(lambda: query(data_dir, "SELECT 1 FROM calls WHERE NOT to_post"))
    assert outcomes(receiver) == ["failed"] and receiver.messages[0]["recovered"]


@pytest.mark.parametrize("jump", [3600, -3600])
@in_real_time
async def test_a_live_call_gets_one_true_report_when_the_clock_jumps(jump, data_dir, clock, receiver, rounds):
    async with reporting_to(receiver) as own:
        path = await a_call(own)
        await eventually(lambda: query(data_dir, "SELECT 1 FROM calls"))
        clock.jump = jump
        async with reporting_to(receiver) as other:
            await rounds()
            assert not receiver.messages and await statuses_of_inputs(other, path) == {421}
            await own.delete(path)
            await eventually(lambda: query(data_dir, "SELECT 1 FROM calls WHERE NOT to_post"))
    assert outcomes(receiver) == ["caller_hung_up"]


@in_real_time
async def test_a_live_call_is_not_taken_for_ended_while_the_store_is_locked(data_dir, receiver, monkeypatch):
    async with reporting_to(receiver) as own, reporting_to(receiver) as other:
        path = await a_call(own)
        assert await statuses_of_inputs(other, path) == {421}
        with closing(sqlite3.connect(data_dir / "voice-server.db", timeout=10)) as locker:
            locker.execute("BEGIN IMMEDIATE")
            with monkeypatch.context() as patch:
                patch.setattr(presence, "ANSWER_SECONDS", 1)
                assert await statuses_of_inputs(other, path) == {503}
        assert await statuses_of_inputs(other, path) == {421}
        assert not query(data_dir, "SELECT 1 FROM calls WHERE report IS NOT NULL")


@in_real_time
async def test_a_report_is_written_when_the_store_takes_it_again(data_dir, receiver, rounds, monkeypatch):
    def no_room(*_, **__):
        raise StoreError("The disk is full.")

    async with reporting_to(receiver) as own, reporting_to(receiver):
        path = await a_call(own)
        with monkeypatch.context() as patch:
            patch.setattr(reports, "SAVE_SECONDS", 0)
            patch.setattr(Reports, "_write", no_room)
            await own.delete(path)
            await rounds()
        await eventually(lambda: query(data_dir, "SELECT 1 FROM calls WHERE NOT to_post"))
    assert outcomes(receiver) == ["caller_hung_up"] and "recovered" not in receiver.messages[0]


@in_real_time
async def test_a_server_that_was_cut_off_corrects_the_report_under_another_key(receiver, monkeypatch):
    async def unheard(*_):
        return False

    async with reporting_to(receiver) as own, reporting_to(receiver) as other:
        with monkeypatch.context() as patch:
            patch.setattr(PresenceStore, "mark", unheard)
            path = await a_call(own)
            await eventually(lambda: receiver.messages)
        while await statuses_of_inputs(other, path) != {421}:
            await asyncio.sleep(0.02)
        await own.delete(path)
        await eventually(lambda: len(receiver.messages) == 2)
    call_id = path.rpartition("/")[2]
    assert outcomes(receiver) == ["failed", "caller_hung_up"] and receiver.messages[1]["corrects"]
    assert receiver.keys == [call_id, f"{call_id}-corrected"]

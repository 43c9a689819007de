"""How reports and results are signed, posted, tried again and given up."""

import asyncio
import json
import logging
import shutil
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx2
import pytest
from pydantic import ValidationError
from servers import eventually, in_real_time
from sqlalchemy import insert, select, update
from stand_ins.webhook_receiver import WebhookReceiver
from stored import query

from voice_server.server import report_posting
from voice_server.server.report_posting import post_reports, watch_backlogs
from voice_server.settings import Settings
from voice_server.store.database import FILE, open_database
from voice_server.store.ledger import Ledger
from voice_server.store.projects import Project
from voice_server.store.records import TaskRecord
from voice_server.store.reports import Reports
from voice_server.store.results import Results
from voice_server.store.schema import calls, tasks
from voice_server.tasks import delivery, posting
from voice_server.tasks.manager import TaskManager
from voice_server.tasks.upkeep import open_task_manager
from voice_server.telemetry.metrics import Metrics
from voice_server.tools.threads import ToolThreads

SECRET = "whsec_bWFkZSB1cCBmb3IgYSB0ZXN0"
PROJECT = Project("test")
DAY = 86400
either_webhook = pytest.mark.parametrize("setting", ["call_webhook", "result_webhook"])


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr(posting, "LOOK_SECONDS", 0.01)
    # A result that is taken just as it is stored waits a second, which never passes on the tests' clock.
    monkeypatch.setattr(Ledger, "is_unsaved", lambda self, task_id: False)


class Sender:
    """One process's store. Its clock stands still until a test moves `now`."""

    def __init__(self, database, setting, settings, now):
        self.now, self.database, self._setting = now, database, setting
        database.now = lambda: self.now
        self.reports, self.ledger = Reports(database, PROJECT, settings), Ledger(database, PROJECT)

    async def add(self, *names):
        for name in names:
            if self._setting == "result_webhook":
                record = TaskRecord("Order.", "ada", id=name, status="done", result="Tea.", finished=self.now)
                await self.ledger.save(record)
            else:
                call = {"id": name, "agent": PROJECT.id, "started": self.now, "seen": self.now}
                await self.database.run(lambda db, call=call: db.execute(insert(calls), call))
                await self.reports.save({"id": name, "caller": "ada", "summary": "Tea."}, to_post=True)

    def row(self, name):
        query = select(tasks if self._setting == "result_webhook" else calls).filter_by(id=name)
        return self.database.run(lambda db: db.execute(query).one())

    async def has_failed(self, name, times=1):
        """Wait until a failure is in the store, and return the seconds until the next try."""
        while (row := await self.row(name)).post_tries != times:
            await asyncio.sleep(0.005)
        return row.post_due - self.now

    async def is_closed(self, name):
        while getattr(row := await self.row(name), "to_post", None) or (
            getattr(row, "delivery", None) == "pending"
        ):
            await asyncio.sleep(0.005)
        return row


@asynccontextmanager
async def sending(setting, url, secret=SECRET, now=None, **options):
    settings = Settings(**{setting: url}, webhook_secret=secret, **options)
    async with open_database(settings) as database:
        sender = Sender(database, setting, settings, now or time.time())
        if setting == "result_webhook":
            async with open_task_manager(None, None, settings, sender.ledger, None, ToolThreads(), None):
                yield sender
        else:
            job = asyncio.create_task(post_reports(sender.reports, settings, asyncio.Event()))
            try:
                yield sender
            finally:
                job.cancel()
                await asyncio.wait([job])


def refusing_old(answer):
    return lambda message: answer if message["id"].startswith("old") else 204


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_receiver_refuses_a_wrong_signature_or_path():
    with WebhookReceiver(SECRET, path="/hook/") as receiver, httpx2.Client(trust_env=False) as http:
        forged = {"webhook-id": "a", "webhook-timestamp": str(int(time.time())), "webhook-signature": "v1,AA"}
        assert http.post(receiver.url, json={}, headers=forged).status_code == 401
        assert http.post(receiver.url.rstrip("/"), json={}).status_code == 308
    assert len(receiver.violations) == 2 and not receiver.messages


@either_webhook
@pytest.mark.parametrize(
    ("secret", "at_receiver"),
    [
        (SECRET, SECRET),
        (SECRET[6:], SECRET[6:]),
        ("9f86d081884c7d659a2feaa0c55ad015", "9f86d081884c7d659a2feaa0c55ad015"),
        ("made up, for a test!", "made up, for a test!"),
        (SECRET[6:], SECRET[6:].encode()),
        ("secret123", b"secret123"),  # no base64 has this length
        ("pässword", "pässword".encode()),
    ],
)
@in_real_time
async def test_a_receiver_verifies_with_the_same_text_or_its_bytes(setting, secret, at_receiver):
    with WebhookReceiver(at_receiver) as receiver:
        async with sending(setting, receiver.url, secret) as sender:
            await sender.add("new")
            await eventually(lambda: receiver.messages or receiver.violations)
    assert (receiver.violations, receiver.ids) == ([], ["new"])


@pytest.mark.parametrize("secret", ["whsec_", "whsec_abcde"])
def test_a_prefix_with_no_key_after_it_is_refused(secret):
    with pytest.raises(ValidationError, match="base64"):
        Settings(webhook_secret=secret)


@either_webhook
@in_real_time
async def test_a_final_slash_is_kept_and_an_accepted_message_is_sent_once(setting):
    with WebhookReceiver(SECRET, path="/hook/") as receiver:
        async with sending(setting, receiver.url) as sender:
            for name in ("first", "second"):
                await sender.add(name)
                await sender.is_closed(name)
                sender.now += DAY
    assert (receiver.violations, receiver.ids) == ([], ["first", "second"])


@either_webhook
@in_real_time
async def test_a_redirect_is_not_followed_and_the_log_says_what_to_mend(setting, caplog):
    with WebhookReceiver(SECRET, path="/hunter2/") as receiver:
        async with sending(setting, receiver.url.rstrip("/")) as sender:
            await sender.add("old")
            await sender.has_failed("old")
    [line] = warnings_in(caplog)
    assert "308" in line and f"set {setting} to" in line and "hunter2" not in line and not receiver.messages


@either_webhook
@in_real_time
async def test_410_stops_the_webhook_and_the_other_messages_wait_for_the_next_start(setting, caplog):
    with WebhookReceiver(SECRET, refusing_old(410)) as receiver:
        async with sending(setting, receiver.url) as sender:
            await sender.add("old")
            await eventually(lambda: "410" in caplog.text)
            await sender.add("new")
            sender.now += DAY
            await asyncio.sleep(0.3)
            assert receiver.ids == ["old"]
        async with sending(setting, receiver.url, now=sender.now) as sender:
            await sender.is_closed("new")
            kept = await sender.row("old")
    assert receiver.ids == ["old", "new"] and len(warnings_in(caplog)) == 1
    assert kept.report["summary"] == "Tea." if setting == "call_webhook" else kept.delivery == "pending"


@either_webhook
@in_real_time
async def test_retry_after_holds_that_message_back_also_over_a_restart(setting):
    with WebhookReceiver(SECRET, refusing_old((429, {"Retry-After": "900"}))) as receiver:
        async with sending(setting, receiver.url) as sender:
            await sender.add("old")
            assert await sender.has_failed("old") == pytest.approx(900)
        async with sending(setting, receiver.url, now=sender.now + 899) as sender:
            await sender.add("new")
            await sender.is_closed("new")
            assert receiver.ids == ["old", "new"]
            sender.now += 2
            await sender.has_failed("old", 2)


@in_real_time
async def test_a_report_is_tried_for_days_with_growing_pauses_and_then_stays_in_the_store(caplog):
    with WebhookReceiver(SECRET, refusing_old(500)) as receiver:
        async with sending("call_webhook", receiver.url) as sender:
            await sender.add("old")
            pauses = []
            for times in range(1, Reports.most_tries):
                pauses.append(await sender.has_failed("old", times))
                sender.now += pauses[-1] + 0.01
            kept = await sender.is_closed("old")
            sender.now += DAY
            await sender.add("new")
            await sender.is_closed("new")
    assert pauses[:12] == sorted(pauses[:12]) and pauses[0] <= 1 and max(pauses) <= 3600
    assert 2.5 * DAY < sum(pauses) < 3.5 * DAY and receiver.ids.count("old") == Reports.most_tries
    first, last = warnings_in(caplog)
    assert "tried again" in first and "old" in last and "given up" in last and "500" in last
    assert kept.report["summary"] == "Tea."


@in_real_time
async def test_a_report_that_is_given_up_loses_the_words_that_may_not_be_stored():
    with WebhookReceiver(SECRET, refusing_old(410)) as receiver:
        async with sending("call_webhook", receiver.url, store_words=False) as sender:
            await sender.add("old")
            kept = (await sender.is_closed("old")).report
    assert receiver.messages[0]["summary"] == "Tea." and (kept["summary"], "sealed" in kept) == ("", False)


@in_real_time
async def test_a_result_is_given_up_when_its_lifetime_has_passed(caplog):
    with WebhookReceiver(SECRET, refusing_old(500)) as receiver:
        async with sending("result_webhook", receiver.url, result_lifetime=100) as sender:
            await sender.add("old")
            await sender.has_failed("old")
            sender.now += 101
            kept = await sender.is_closed("old")
    assert (kept.delivery, kept.result, receiver.ids) == ("stale", "Tea.", ["old"])
    assert "result_lifetime" in warnings_in(caplog)[-1]


@in_real_time
async def test_a_result_is_not_posted_while_a_caller_is_being_told(monkeypatch):
    being_told = {"told"}
    monkeypatch.setattr(TaskManager, "holds", lambda self, task_id: task_id in being_told)
    with WebhookReceiver(SECRET) as receiver:
        async with sending("result_webhook", receiver.url) as sender:
            await sender.add("told", "new")
            await sender.is_closed("new")
            assert receiver.ids == ["new"]
            being_told.clear()
            sender.now += 2
            assert (await sender.is_closed("told")).delivery == "posted"


@either_webhook
@pytest.mark.parametrize("answer", [400, None], ids=["refused", "unanswered"])
@in_real_time
async def test_over_a_hundred_failing_messages_delay_no_new_one(setting, answer, monkeypatch):
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 600)
    with WebhookReceiver(SECRET, refusing_old(answer)) as receiver:
        async with sending(setting, receiver.url) as sender:
            await sender.add(*(f"old{number}" for number in range(110)), "new")
            await sender.is_closed("new")
            await eventually(lambda: len(receiver.ids) == 111)
        receiver.messages.clear()
        receiver.answer = refusing_old(None)
        async with sending(setting, receiver.url, now=sender.now + 3600) as sender:
            await eventually(lambda: len(receiver.ids) >= posting.ROOM.backlog)
            await sender.add("newer")
            await sender.is_closed("newer")
    assert len(receiver.ids) == posting.ROOM.backlog + 1


@pytest.mark.parametrize("fault", ["silence", "no listener", "a bad proxy"])
@in_real_time
async def test_any_other_failure_is_logged_without_the_address_and_tried_again(fault, monkeypatch, caplog):
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 0.2)
    with WebhookReceiver(SECRET, path="/hunter2") as closed:
        pass
    if fault == "a bad proxy":
        monkeypatch.setattr(delivery, "may_use_proxy", lambda url: True)
        monkeypatch.setenv("all_proxy", "nonsense://127.0.0.1")
        monkeypatch.setenv("no_proxy", "")
    with WebhookReceiver(SECRET, refusing_old(None), path="/hunter2") as silent:
        async with sending("call_webhook", (silent if fault == "silence" else closed).url) as sender:
            await sender.add("old")
            sender.now += await sender.has_failed("old") + 0.01
            await sender.has_failed("old", 2)
    [line] = warnings_in(caplog)
    assert "hunter2" not in line


@in_real_time
async def test_two_servers_on_one_store_post_each_report_once():
    names = [f"new{number}" for number in range(30)]
    with WebhookReceiver(SECRET) as receiver:
        async with sending("call_webhook", receiver.url) as sender, sending("call_webhook", receiver.url):
            await sender.add(*names)
            for name in names:
                await sender.is_closed(name)
    assert sorted(receiver.ids) == sorted(names)


@in_real_time
async def test_a_report_that_a_dead_server_was_posting_is_posted_by_another():
    with WebhookReceiver(SECRET) as receiver:
        async with sending("call_webhook", None) as dead:
            await dead.add("new")
            assert len(await dead.reports.take_due(posting.ROOM)) == 1
        async with sending("call_webhook", receiver.url, now=dead.now + 60) as sender:
            await sender.is_closed("new")


@in_real_time
async def test_a_report_that_format_1_had_not_posted_is_posted(data_dir):
    shutil.copyfile(Path(__file__).parents[1] / "store/format-1.db", data_dir / FILE)
    with WebhookReceiver(SECRET) as receiver:
        async with sending("call_webhook", receiver.url) as sender:
            unposting = update(calls).values(to_post=True).returning(calls.c.report)
            report = await sender.database.run(lambda db: db.scalars(unposting).one())
            await sender.is_closed(report["id"])
    assert json.dumps(receiver.messages) == json.dumps([report])


@either_webhook
@in_real_time
async def test_the_backlog_is_a_metric_and_is_logged_until_it_has_gone(setting, caplog, monkeypatch):
    def shows(count):
        return f'webhook_backlog{{webhook="{setting}"}} {count}.0' in metrics.exposition(0, 0).decode()

    monkeypatch.setattr(report_posting, "COUNT_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "voice_server")
    with WebhookReceiver(SECRET, refusing_old(500)) as receiver:
        async with sending(setting, receiver.url) as sender:
            await sender.add("old1", "old2", "new")
            await asyncio.gather(
                sender.has_failed("old1"), sender.has_failed("old2"), sender.is_closed("new")
            )
            outbox = sender.reports if setting == "call_webhook" else Results(sender.ledger, DAY, bool)
            watching = asyncio.create_task(watch_backlogs({setting: outbox}, metrics := Metrics()))
            await eventually(lambda: shows(2))
            receiver.answer, sender.now = lambda _: 204, sender.now + 2
            await eventually(lambda: shows(0))
            watching.cancel()
    assert [line for line in caplog.messages if "backlog" in line] == [
        f"The {setting} is behind. Its backlog is 2.",
        f"The {setting} has no backlog any more.",
    ]


@pytest.mark.parametrize(
    ("opening", "piece", "is_taken"),
    [
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a", False),
        (b"HTTP/1.1 200 OK\r\nX-Huge: ", b"a" * 2**20, False),
        (b"", b"HTTP/1.1 102 Processing\r\n\r\n", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n", b"a", True),
        (b"HTTP/1.1 500 Error\r\n\r\n", b"a" * 2**20, False),
    ],
    ids=["trickled headers", "huge headers", "endless 1xx", "trickled body", "huge body"],
)
@in_real_time
async def test_an_answer_that_never_ends_is_broken_off(opening, piece, is_taken, monkeypatch):
    async def answer(reader, writer):
        await reader.readuntil(b"}")
        writer.write(opening)
        with suppress(ConnectionError):
            while True:
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(0.02)
        writer.close()
        broken_off.set()

    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 15 if is_taken else 0.3)
    broken_off = asyncio.Event()
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with sending("call_webhook", url) as sender:
            await sender.add("new")
            await (sender.is_closed("new") if is_taken else sender.has_failed("new"))
            await broken_off.wait()


@in_real_time
async def test_a_message_under_way_is_not_posted_again_when_the_clock_jumps():
    with WebhookReceiver(SECRET, refusing_old(None)) as receiver:
        async with sending("call_webhook", receiver.url) as sender:
            await sender.add("old")
            await eventually(lambda: receiver.ids)
            sender.now += 3600
            for name in ("new", "newer"):
                await sender.add(name)
                await sender.is_closed(name)
    assert receiver.ids == ["old", "new", "newer"]


@pytest.mark.parametrize("awaits_tasks", [False, True])
@pytest.mark.parametrize("damage", ["'{bad'", "'7'", "'{}'", "CAST(x'ff' AS TEXT)"])
@in_real_time
async def test_a_damaged_report_is_given_up_and_holds_up_no_other(data_dir, caplog, damage, awaits_tasks):
    async with open_database(settings := Settings()) as database:
        sender = Sender(database, "call_webhook", settings, time.time())
        await sender.add("bad", "good")
        query(data_dir, """UPDATE calls SET report = '{"id": "good", "tasks": []}'""")
        query(data_dir, "UPDATE calls SET awaits_tasks = ?", awaits_tasks)
        query(data_dir, f"UPDATE calls SET report = {damage} WHERE id = 'bad'")
        await sender.reports.note_ended_tasks(lambda report, _: report)
        assert [post.id for post in await sender.reports.take_due(posting.ROOM)] == ["good"]
        await database.flush()
        assert query(data_dir, "SELECT id FROM calls WHERE to_post OR awaits_tasks") == [("good",)]
        assert "call bad is given up" in caplog.text and "damaged" in database.health.public_cause


@in_real_time
async def test_a_damaged_result_is_given_up_and_holds_up_no_other(data_dir, caplog):
    async with open_database(settings := Settings()) as database:
        sender = Sender(database, "result_webhook", settings, time.time())
        await sender.add("bad", "good")
        query(data_dir, "UPDATE tasks SET entries = '{bad'")  # which is not posted
        query(data_dir, "UPDATE tasks SET result = CAST(x'ff' AS TEXT) WHERE id = 'bad'")
        results = Results(sender.ledger, DAY, lambda _: False)
        assert [post.id for post in await results.take_due(posting.ROOM)] == ["good"]
        await database.flush()
        assert (await results.count())[0] == 1 and "task bad is given up" in caplog.text

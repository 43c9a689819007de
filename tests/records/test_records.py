"""Reports, the webhook, export, deletion, retention and the mode that stores no words."""

import asyncio
import csv
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pytest
from endpoints import listening
from servers import eventually, fake_engines, fake_server, in_real_time, newest_journal, of_type
from standardwebhooks import Webhook
from stored import command, on_disk

from benchmarks.transports.callers import by_sip, free_udp_port
from voice_server import Agent, tool
from voice_server.errors import VoiceServerError
from voice_server.testing import FakeChatModel, FakeReasoner, FakeRouter, tones, use
from voice_server.transports.webrtc.dialler import RATE, Line, dial

SECRET = "whsec_bWFkZSB1cCBmb3IgYSB0ZXN0"


@dataclass
class Fields:
    urgent: bool
    note: str


@tool(final=True)
def order(name: str) -> str:
    """Order."""
    return f"Ordered for {name}."


async def on_end(call):
    return Fields(True, "=SUM(A1)")


def shop(**options):
    engines = fake_engines(chat_model=FakeChatModel(["They ordered."], delay=0), router=FakeRouter())
    engines.reasoner = FakeReasoner([use("order", name="Zebedee")] * 2, delay=0)
    phone = {"sip_port": free_udp_port(), "sip_peers": "127.0.0.1"}
    return fake_server(Agent("Be brief.", tools=[order], on_end=on_end), engines, **phone, **options), phone[
        "sip_port"
    ]


async def order_from(http, port, number="+15550100"):
    async with by_sip(port, line := Line(), number=number):
        line.say(tones.speak("order for Zebedee.", RATE))
        await eventually(lambda: "Ordered for Zebedee." in tones.read(line.recording(), RATE))
    await newest_journal(http)
    await asyncio.sleep(0.3)


@in_real_time
async def test_a_report_is_signed_and_posted_until_it_is_taken_even_by_the_next_server():
    statuses = [500]
    with listening(lambda body: (statuses[0], [])) as (url, requests):
        server, port = shop(call_webhook=url, webhook_secret=SECRET)
        async with server as http:
            await order_from(http, port)
            await eventually(lambda: len(requests) >= 2)
        statuses[0], failed = 200, len(requests)
        for _ in range(2):
            async with shop(call_webhook=url, webhook_secret=SECRET)[0]:
                await eventually(lambda: len(requests) > failed)
                await asyncio.sleep(0.5)
    ((headers, report),) = requests[failed:]
    assert Webhook(SECRET).verify(json.dumps(report), dict(headers)) == report
    assert (report["summary"], report["outcome"], report["from_number"]) == (
        "They ordered.",
        "caller_hung_up",
        "+15550100",
    )
    assert report["fields"] == {"urgent": True, "note": "=SUM(A1)"}


@in_real_time
async def test_calls_are_exported_and_a_forgotten_caller_leaves_no_trace(data_dir, tmp_path):
    server, port = shop(record=True)
    async with server as http:
        await order_from(http, port)
        async with dial(str(http.base_url)) as line:
            await eventually(lambda: of_type(line.events, "levels"))
            assert (
                "is live"
                in (await asyncio.to_thread(command, "forget", "--call", line.location[-32:])).stderr
            )
        await asyncio.sleep(0.5)
    assert command("export", tmp_path / "calls.CSV").returncode == 0
    first, _ = csv.DictReader((tmp_path / "calls.CSV").read_text("utf-8-sig").splitlines(keepends=True))
    assert first["fields.note"] == "'=SUM(A1)" and first["transcript"].startswith(
        "Caller: order for Zebedee."
    )
    assert (tmp_path / "calls.CSV").stat().st_mode & 0o077 == 0 and b"Zebedee" in on_disk(data_dir)
    assert command("forget", "--caller", "+1 555 0100").stdout.startswith("Deleted 1 call")
    assert b"Zebedee" not in on_disk(data_dir) and b"5550100" not in on_disk(data_dir)
    (left,) = json.loads(command("export").stdout)
    assert [path.stem for path in (data_dir / "recordings").iterdir()] == [left["id"]]
    assert "No call is stored" in command("forget", "--call", "nothing").stderr


@in_real_time
async def test_old_calls_expire_and_one_that_a_crash_cut_off_still_gets_its_report(data_dir, monkeypatch):
    monkeypatch.setattr("voice_server.server.presence.ROUND_SECONDS", 0.02)
    server, port = shop()
    async with server as http:
        for number in ("+15550100", "+15550101"):
            await order_from(http, port, number)
    with closing(sqlite3.connect(data_dir / "voice-server.db")) as db:
        with db:
            db.execute("UPDATE calls SET seen = seen - 600, report = NULL, to_post = NULL")
            db.execute("UPDATE calls SET seen = seen - 3 * 86400 WHERE rowid = 1")
            db.execute("UPDATE tasks SET finished = finished - 3 * 86400 WHERE rowid = 1")
        async with shop(retention_days=2)[0]:
            await eventually(
                lambda: db.execute("SELECT count(*), count(to_post) FROM calls").fetchone() == (1, 1)
            )
        for table, column in [("tasks", "id"), ("actions", "id"), ("events", "call_id")]:
            assert db.execute(f"SELECT count(DISTINCT {column}) FROM {table}").fetchone() == (1,)
    assert [report["from_number"] for report in json.loads(command("export").stdout)] == ["+15550101"]


@in_real_time
async def test_without_words_the_timings_and_the_audit_log_are_kept_and_nothing_that_was_said(data_dir):
    server, port = shop(store_words=False)
    async with server as http:
        await order_from(http, port)
        assert b"Zebedee" not in on_disk(data_dir) and b"5550100" not in on_disk(data_dir)
    assert "1 answered" in command("profile").stdout and '"outcome": "done"' in command("audit").stdout
    with pytest.raises(VoiceServerError, match="store_words is off"):
        async with shop(store_words=False, record=True)[0]:
            pass

"""What the store, the log and the webhooks may hold, and how a report learns of its tasks' ends."""

import asyncio
import hashlib
import json
import logging
import wave

import numpy as np
import pytest
from endpoints import listening
from servers import eventually, fake_server, in_real_time, newest_journal, of_type, with_steps
from stored import command, on_disk

from benchmarks.transports.callers import by_sip, free_udp_port
from voice_server import Agent, tool
from voice_server.testing import tones, use
from voice_server.transports.webrtc.dialler import RATE, Line, dial

SECRET, CARD = "made up for a test", "4012 8888 8888 1881"


@in_real_time
async def test_a_card_reaches_the_tool_whole_and_nothing_that_is_kept(data_dir, caplog):
    got = []

    @tool(final=True)
    def pay(card: str) -> str:
        """Pay."""
        got.append(card)
        return f"Paid with {card}."

    async def on_end(call):
        return {"said": call.transcript[0]["content"]}

    caplog.set_level(logging.INFO)
    with listening(lambda body: (200, [])) as (url, posts):
        options = {"call_webhook": url, "webhook_secret": SECRET, "log_transcripts": True, "record": True}
        agent, engines = Agent("", tools=[pay], on_end=on_end), with_steps(use("pay", card=CARD))
        async with fake_server(agent, engines, **options) as http:
            async with dial(str(http.base_url)) as line:
                line.say(tones.speak(f"pay with {CARD} please.", RATE))
                await eventually(lambda: len(of_type(line.events, "reply_ended")) > 1)
            await eventually(lambda: posts)
            stored = await newest_journal(http)
    logged = [(record.getMessage(), getattr(record, "fields", "")) for record in caplog.records]
    words = [
        event.get(name) for event in stored for name in ("text", "heard", "request", "result", "arguments")
    ]
    kept = json.dumps([[posts[0][1][name] for name in ("summary", "tasks", "fields")], logged, words])
    assert got == [CARD] and "pay with [card number] please." in kept and "8888 " not in kept
    assert b"4012 8888" not in on_disk(data_dir) and not {" 4012", " 8888", " 1881"} & set(map(str, words))
    with wave.open(str(next((data_dir / "recordings").iterdir()))) as wav:
        sides = np.frombuffer(wav.readframes(10**9), np.int16).reshape(-1, 2).T / np.float32(32768)
    assert tones.read(sides[0], 16000) == "" and "Paid" not in tones.read(sides[1], 16000)


@in_real_time
async def test_without_words_no_number_can_be_recovered_and_the_caller_keeps_their_id(data_dir):
    ids, plain = [], hashlib.sha256(b"+15550100").hexdigest()[:32]
    phone, statuses = {"sip_port": free_udp_port(), "sip_peers": "127.0.0.1"}, [500]

    def agent(call):
        return ids.append(call.caller) or Agent("", greeting="Hello.")

    with listening(lambda body: (statuses[0], [])) as (url, posts):
        async with fake_server(agent, store_words=False, call_webhook=url, webhook_secret=SECRET, **phone):
            async with by_sip(phone["sip_port"], Line(), number="+15550100"):
                await asyncio.sleep(0.3)
            await eventually(lambda: posts)
            assert plain.encode() not in on_disk(data_dir) and b"5550100" not in on_disk(data_dir)
    assert ids == [posts[0][1]["caller"]] == [f"phone:{plain}"] and posts[0][1]["from_number"] == "+15550100"
    assert command("forget", "--caller", "+1 555 0100").stdout.startswith("Deleted 1 call")


@pytest.mark.parametrize("store_words", [True, False])
@in_real_time
async def test_a_report_says_how_a_task_ended_that_outlasted_the_call(store_words):
    @tool(confirm="Refund it?", final=True)
    async def refund() -> str:
        """Refund."""
        await asyncio.sleep(2)
        return "Refunded."

    with listening(lambda body: (200, [])) as (url, posts):
        options = {"call_webhook": url, "webhook_secret": SECRET, "store_words": store_words}
        async with fake_server(Agent("", tools=[refund]), with_steps(use("refund")), **options) as http:
            async with dial(str(http.base_url)) as line:
                await http.post(f"{line.location}/events", json={"type": "text", "text": "A refund."})
                (asked,) = await eventually(lambda: of_type(line.events, "approval_requested"))
                yes = {"type": "approval", "approval": asked["approval"], "approved": True}
                await http.post(f"{line.location}/events", json=yes)
            await eventually(lambda: posts)
    assert posts[0][1]["summary"].endswith(f"Result: {'Refunded.' if store_words else 'done'}")
    assert [task["status"] for task in json.loads(command("export").stdout)[0]["tasks"]] == ["done"]


@in_real_time
async def test_last_words_are_exported_and_only_the_owner_can_read_an_export(tmp_path):
    async with fake_server() as http, dial(str(http.base_url)) as line:
        line.say(tones.speak("please cancel my visit and", RATE))
        await eventually(lambda: of_type(line.events, "speech_paused"))
    (old := tmp_path / "calls.json").write_text("x" * 9000)
    old.chmod(0o644)
    command("export", old)
    command("profile", "--json", new := tmp_path / "profile.json")
    assert [path.stat().st_mode & 0o077 for path in (old, new)] == [0, 0]
    assert json.loads(old.read_text())[0]["transcript"][0]["content"].startswith("please cancel my visit")

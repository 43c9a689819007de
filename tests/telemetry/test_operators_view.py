"""Metrics, traces and logs, read by the real things."""

import asyncio
import gzip
import json
import logging
import shutil
import socket
import subprocess
import threading
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from servers import eventually, fake_engines, fake_server, of_type

from voice_server import Agent
from voice_server.telemetry.logs import Formatter
from voice_server.testing import FakeReasoner, FakeRouter, use
from voice_server.transports.webrtc.dialler import dial

SECRET = "look up my secret"


def look() -> str:
    return "Found."


@asynccontextmanager
async def after_a_call(**settings):
    engines = fake_engines(reasoner=FakeReasoner([use("made_up"), use("look")], delay=0), router=FakeRouter())
    async with fake_server(Agent("Be brief.", tools=[look]), engines, **settings) as http:
        async with dial(str(http.base_url)) as line:
            await http.post(f"{line.location}/events", json={"type": "text", "text": SECRET})
            await eventually(
                lambda: len(of_type(line.events, "reply_ended")) == 2 and of_type(line.events, "line_quality")
            )
        yield http, line.location.rpartition("/")[2]


def test_prometheus_scrapes_the_histograms(tmp_path):
    if not shutil.which("prometheus"):
        pytest.skip("prometheus is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    async def query(http, expression):
        async with asyncio.timeout(90):
            while True:
                with suppress(httpx2.TransportError, ValueError, LookupError):
                    answer = await http.get(f"http://{address}/api/v1/query", params={"query": expression})
                    return float(answer.json()["data"]["result"][0]["value"][1])
                await asyncio.sleep(0.3)

    async def scenario():
        async with after_a_call() as (http, _):
            target = {
                "job_name": "voice",
                "scrape_interval": "1s",
                "static_configs": [{"targets": [http.base_url.netloc.decode()]}],
            }
            (tmp_path / "config.yml").write_text(json.dumps({"scrape_configs": [target]}))
            flags = "--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"
            with subprocess.Popen(
                ["prometheus", *flags], cwd=tmp_path, stderr=subprocess.DEVNULL
            ) as prometheus:
                try:
                    assert await query(http, 'voice_server_gap_seconds_count{pipeline="duplex"}') == 1
                    assert await query(http, "histogram_quantile(0.5, voice_server_gap_seconds_bucket)") > 0
                    assert (
                        await query(http, 'voice_server_tool_seconds_count{tool="look",outcome="done"}') == 1
                    )
                    assert await query(http, 'voice_server_packets_total{fate="received"}') > 50
                finally:
                    prometheus.terminate()
            text = (await http.get("/metrics")).text
            assert "made_up" not in text and "secret" not in text and "voice_server_live_calls 0" in text

    asyncio.run(scenario())


def test_an_otlp_receiver_gets_one_trace_of_the_call_with_no_words_in_it():
    bodies = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            bodies.append(
                (self.path, gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body)
            )
            self.send_response(200)
            self.end_headers()

    async def scenario(url):
        async with after_a_call(otel_endpoint=url) as (_, call_id):
            return call_id

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        call_id = asyncio.run(scenario(f"http://127.0.0.1:{server.server_port}"))
        server.shutdown()
    assert {path for path, _ in bodies} == {"/v1/traces"} and not any(b"secret" in body for _, body in bodies)
    requests = [ExportTraceServiceRequest.FromString(body) for _, body in bodies]
    spans = {
        span.name: span for request in requests for span in request.resource_spans[0].scope_spans[0].spans
    }
    assert {"invoke_agent test", "turn", "first_audio", "chat default", "execute_tool look"} <= spans.keys()
    assert len({span.trace_id for span in spans.values()}) == 1
    assert spans["first_audio"].parent_span_id == spans["turn"].span_id
    attributes = {each.key: each.value.string_value for each in spans["execute_tool look"].attributes}
    assert (
        attributes["gen_ai.operation.name"] == "execute_tool"
        and attributes["gen_ai.conversation.id"] == call_id
    )


@pytest.mark.parametrize("transcripts", [False, True])
def test_log_lines_carry_the_call_id_and_words_only_if_asked(caplog, data_dir, transcripts):
    async def scenario():
        async with after_a_call(log_transcripts=transcripts) as (_, call_id):
            return call_id

    caplog.handler.setFormatter(Formatter(as_json=True))
    caplog.set_level(logging.INFO, "voice_server")
    call_id = asyncio.run(scenario())
    lines = [json.loads(line) for line in caplog.text.splitlines()]
    assert {"call_started", "turn_timing", "tool_ended", "call_ended"} <= {line["message"] for line in lines}
    assert {line["call_id"] for line in lines} == {call_id}
    assert (SECRET in caplog.text) == transcripts
    assert not (data_dir / "recordings").exists()


def test_only_this_machines_own_page_may_list_and_inspect_calls():
    async def scenario():
        async with after_a_call() as (http, call_id):
            for path in ("/calls", f"/calls/{call_id}/timeline"):
                assert (await http.get(path)).status_code == 200
                for header in (
                    {"Host": "shop.example"},
                    {"Origin": "http://shop.example"},
                    {"X-Forwarded-For": "::1"},
                ):
                    assert (await http.get(path, headers=header)).status_code == 403
            for path in ("/calls/none/timeline", f"/calls/{call_id}/recording", "/calls/..%2Fx/recording"):
                assert (await http.get(path)).status_code == 404

    asyncio.run(scenario())

"""Input past a limit, and malformed input, at every route and socket."""

import asyncio
import json
import re
import resource
import socket
from contextlib import suppress
from urllib.parse import quote

import httpx2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from plugged_in import with_fakes
from programs import free_port, until
from servers import an_offer, every_route, fake_server, in_real_time, real_server
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from voice_server.server import requests
from voice_server.transports.webrtc.dialler import dial

SDP = {"Content-Type": "application/sdp"}
AGENT = """
from voice_server import Agent, tool
@tool
def look(what: str) -> str:
    "Look."
agent = Agent("Be brief.", tools=[look])
"""
WORDS = (
    *("type", "text", "caller", "metadata", "seconds", "session", "to", "via", "transport", "sdp", "webrtc"),
    *("keys", "hold", "on", "approval", "played", "expires_after", "audio", "item", "realtime", "model"),
    *("session.update", "session.start", "response.create", "conversation.item.create", "\ud83d", "\0"),
)
texts = st.sampled_from(WORDS) | st.text(max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=8,
)
bodies = st.binary(max_size=40) | st.dictionaries(texts, values, max_size=4).map(
    lambda v: json.dumps(v).encode()
)
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """A server with 1 GB of data and a minute of processor time."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    (agent := (folder := tmp_path_factory.mktemp("capped")) / "agent.py").write_text(AGENT)
    options = {"offers_per_minute": 10**6, "max_calls": 50, "drain_seconds": 0, "max_tasks": 10**4}
    environment = with_fakes(folder, reasoner_url=f"http://127.0.0.1:{free_port()}/v1", **options)
    with (
        (folder / "log").open("w") as log,
        real_server(agent, env=environment, preexec_fn=cap, stderr=log) as (_, url),
        httpx2.Client(base_url=url, trust_env=False, timeout=20) as http,
    ):
        yield http
    assert "Traceback" not in (folder / "log").read_text()


def every_slot_is_free(http):
    return until(lambda: "voice_server_live_calls 0.0" in http.get("/metrics").text)


def test_malformed_requests_get_no_server_error_and_take_no_slot(capped):
    offer = asyncio.run(an_offer())
    kinds = ("application/json", "application/sdp", "multipart/form-data; boundary=a", "multipart/form-data")

    @settings(seeded, max_examples=500)
    @given(
        st.sampled_from([route for route in every_route() if route[0] != "WS"]),
        st.none() | st.text(min_size=1, max_size=8) | st.just("9" * 30),
        st.dictionaries(st.sampled_from(["seen", "limit", "pipeline", "to", "model"]), st.text(max_size=6)),
        st.sampled_from(kinds),
        bodies,
    )
    def ask(route, name, query, kind, body):
        path = route[1].replace("unknown", quote(name, safe="") if name else live[-32:])
        if route[0] != "DELETE" or name:
            response = capped.request(
                route[0], path, params=query, content=body, headers={"Content-Type": kind}
            )
            assert response.status_code < 500, response.text

    live = capped.post("/calls", content=offer, headers=SDP).headers["location"]
    ask()
    capped.delete(live)
    assert every_slot_is_free(capped)


def test_damaged_offers_get_no_server_error_and_take_no_slot(capped):
    lines = asyncio.run(an_offer()).splitlines()

    @settings(seeded, max_examples=150)
    @given(
        st.integers(0, len(lines) - 1),
        st.integers(0, 8),
        st.sampled_from(["", "-1", "9" * 30, "é", "a b", None]),
    )
    def offer(row, column, damage):
        parts = re.split(r"([ :=/])", lines[row])
        parts[2 * column % (len(parts) + 1)] = damage or ""
        if lines[row].startswith("a=candidate"):  # it must not come to name another host or port
            parts[-7:-4] = re.split(r"([ :=/])", lines[row])[-7:-4]
        changed = [*lines[:row], *([] if damage is None else ["".join(parts)]), *lines[row + 1 :]]
        response = capped.post("/calls", content="\r\n".join(changed), headers=SDP)
        assert response.status_code in (201, 400), response.text
        if response.is_success:
            capped.delete(response.headers["location"])

    offer()
    assert every_slot_is_free(capped)


def test_malformed_messages_on_any_socket_take_no_slot(capped):
    @settings(seeded, max_examples=60)
    @given(
        st.sampled_from([path for method, path in every_route() if method == "WS"]),
        st.lists(bodies, max_size=6),
    )
    def talk(path, messages):
        try:
            with connect(f"ws://{capped.base_url.netloc.decode()}{path}", proxy=None) as client:
                for message in messages:
                    client.send(
                        message.decode() if message.startswith(b'{"') and message.isascii() else message
                    )
        except InvalidStatus as refusal:
            assert refusal.response.status_code in (403, 404)
        except ConnectionClosed as closed:
            assert closed.rcvd.code != 1011

    talk()
    assert every_slot_is_free(capped)


def test_huge_input_is_refused_before_it_is_read(capped):
    address = capped.base_url.host, capped.base_url.port
    for path in ("/calls", "/tasks", "/calls/a/events", "/dial", "/v1/realtime/calls", "/twilio/voice"):
        kind = "application/sdp" if path.endswith("calls") else "application/json"
        with socket.create_connection(address, 20) as client:
            head = (
                f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {10**12}"
            )
            client.sendall(f"{head}\r\n\r\n".encode())
            assert client.recv(100).startswith(b"HTTP/1.1 413")
    with socket.create_connection(address, 20) as client, pytest.raises(ConnectionError):
        client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nEndless: ")
        for _ in range(2000):
            client.sendall(b"a" * 2**20)
    with connect(f"ws://{capped.base_url.netloc.decode()}/v1/realtime", proxy=None) as client:
        with suppress(ConnectionClosed):
            client.send("a" * 30 * 2**20)
        with pytest.raises(ConnectionClosed):
            while True:
                client.recv(20)
    assert every_slot_is_free(capped)


@in_real_time
async def test_offers_are_counted_for_each_client_and_a_full_server_says_when_to_come_back():
    async def offer(client):
        return await http.post("/calls", content="v=0", headers=SDP | {"X-Forwarded-For": client})

    async with fake_server(offers_per_minute=3, max_calls=1, allow_no_key=True) as http:
        assert [(await offer(f"2001:db8::{n}")).status_code for n in range(4)] == [400, 400, 400, 429]
        assert (await offer("2001:db8::9")).headers["retry-after"] == "20"
        assert (await offer("198.18.0.1")).status_code == 400
        async with dial(str(http.base_url)):
            full = await http.post("/calls", content=await an_offer(), headers=SDP)
        assert (full.status_code, full.headers["retry-after"]) == (503, "2")
    async with fake_server(offers_per_minute=1, trusted_proxies="198.18.0.0/24", allow_no_key=True) as http:
        assert [(await offer(f"198.18.1.{n}")).status_code for n in range(2)] == [400, 429]


@in_real_time
async def test_a_flood_of_events_and_a_body_that_never_comes_are_refused(monkeypatch):
    async def stalling():
        yield b"v=0"
        await asyncio.sleep(1)

    monkeypatch.setattr(requests, "BODY_SECONDS", 0.2)
    async with fake_server() as http, dial(str(http.base_url)) as line:
        event = {"type": "note", "text": "a" * 60_000}
        statuses = [(await http.post(f"{line.location}/events", json=event)).status_code for _ in range(12)]
        assert statuses[:4] == [202] * 4 and 429 in statuses
        assert (await http.post("/calls", content=stalling(), headers=SDP)).status_code == 408

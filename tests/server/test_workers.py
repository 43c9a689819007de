"""The real command with two workers, on fake engines."""

import asyncio
import json
import signal
import socket
import ssl
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import httpx2
import psutil
import pytest
import websockets
from endpoints import listening, obedient
from fastapi import FastAPI
from plugged_in import is_answered, with_fakes
from programs import needs
from servers import COMMAND, an_offer, eventually, in_real_time, of_type, real_server

from benchmarks.transports.callers import by_twilio
from benchmarks.transports.carrier import PUBLIC_URL, TOKEN
from voice_server import Agent
from voice_server.embedding import mount
from voice_server.errors import VoiceServerError
from voice_server.hosts import OWN_BROWSER
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import Line, dial
from voice_server.workers.assignment import check_workers, share_of

KEY = "key-of-the-workers-tests"
BEARER, SDP = {"Authorization": f"Bearer {KEY}"}, {"Content-Type": "application/sdp"}
TRIES = 8  # of a request, each on a new connection, which either worker may accept
AGENT = """
import os, time
from voice_server import Agent, tool

@tool
def wait(seconds: float) -> str:
    "Wait."
    time.sleep(seconds)
    return "Waited."

async def on_turn(text, ctx):
    return f"Worker {os.getpid()}" if text == "who" else None

agent = Agent("Be brief.", on_turn=on_turn, tools=TOOLS)
"""


@asynccontextmanager
async def two_workers(folder, *, tools="[]", verify=True, **settings):
    (agent := folder / "agent.py").write_text(AGENT.replace("TOOLS", tools))
    with real_server(agent, "--workers=2", env=with_fakes(folder, **settings)) as (process, url):
        options = {"limits": httpx2.Limits(max_keepalive_connections=0), "trust_env": False, "timeout": 30}
        async with httpx2.AsyncClient(base_url=url, headers=BEARER, verify=verify, **options) as http:
            yield process, url, http


def workers_of(process):
    return psutil.Process(process.pid).children()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


async def who_holds(http, line):
    before = len(of_type(line.events, "reply_ended"))
    assert (await http.post(f"{line.location}/events", json={"type": "text", "text": "who"})).is_success
    (reply,) = await eventually(lambda: of_type(line.events, "reply_ended")[before:])
    return int(reply["heard"].split()[1])


async def until_ready_with(http, **figures):
    while (await http.get("/readyz")).json() != {"status": "ready", **figures}:
        await asyncio.sleep(0.1)


def test_the_shares_of_the_workers_add_up():
    shares = [share_of(Settings(workers=3, max_calls=8, threads=6), index) for index in range(3)]
    assert [(share.max_calls, share.threads) for share in shares] == [(3, 2), (3, 2), (2, 2)]
    assert share_of(Settings(workers=3, max_calls=None, threads=2), 0).max_calls is None


def test_what_cannot_work_with_several_workers_is_refused():
    for settings, reload, cause in (
        ({"sip_port": 5060}, False, "SIP needs a single worker"),
        ({}, True, "--reload needs a single worker"),
        ({"max_calls": 1}, False, "at least the number of workers"),
    ):
        with pytest.raises(VoiceServerError, match=cause):
            check_workers(Settings(workers=2, **settings), reload=reload)
    with pytest.raises(VoiceServerError, match="only for `voice-server serve`"):
        mount(FastAPI(), "/voice", Agent(""), allow_no_key=True, workers=2)


@in_real_time
async def test_calls_are_spread_reached_and_counted_and_outlive_another_workers_death(tmp_path):
    async with two_workers(tmp_path, max_calls=2) as (process, url, http), AsyncExitStack() as stack:
        lost, kept = [await stack.enter_async_context(dial(url)) for _ in range(2)]
        doomed, survivor = [await who_holds(http, line) for line in (lost, kept)]
        assert {doomed, survivor} == {worker.pid for worker in workers_of(process)}
        for _ in range(TRIES):
            assert (await http.get("/readyz")).json() == {"status": "ready", "calls": 2, "limit": 2}
            assert [call["live"] for call in (await http.get("/calls")).json()] == [True, True]
            metrics = (await http.get("/metrics")).text
            assert "live_calls 2.0" in metrics and 'calls_total{pipeline="duplex"} 2.0' in metrics
            for line in (lost, kept):
                assert (await http.get(f"{line.location}/timeline")).json()["live"]
                # Only the call's own worker reads an image, and no other request may be so large.
                image = await http.post(f"{line.location}/images", content=bytes(2**20))
                assert (image.status_code, "a whole JPEG" in image.text) == (400, True)
        refused = await http.post("/calls", content=await an_offer(), headers=SDP)
        assert (refused.status_code, "retry-after" in refused.headers) == (503, True)

        psutil.Process(doomed).kill()
        await until_ready_with(http, calls=1, limit=1, degraded=["worker"])
        assert await is_answered(kept)
        await until_ready_with(http, calls=1, limit=2)
        assert (await http.post(f"{lost.location}/events", json={"type": "a"})).status_code == 409
        assert 'calls_total{pipeline="duplex"} 2.0' in (await http.get("/metrics")).text
        async with dial(url) as line:
            assert await who_holds(http, line) not in (doomed, survivor)

        workers = workers_of(process)
        for each in (process, *workers):  # as a service manager does
            each.terminate()
        await eventually(lambda: sum(map(has_ended, workers)) == 1)
        assert (await http.get("/readyz")).status_code == 503
        assert await is_answered(kept)
        assert (await http.delete(kept.location)).status_code == 204
        assert await asyncio.to_thread(process.wait) == 0
        assert "Ready" not in process.stdout.read()


@in_real_time
async def test_a_burst_of_offers_fills_every_worker_and_a_token_starts_one_call(tmp_path):
    async with two_workers(tmp_path, max_calls=6, api_key=KEY) as (_, _, http):
        offer = await an_offer()

        async def place(token):
            headers = SDP | {"Authorization": f"Bearer {token}"}
            return await http.post("/calls", content=offer, headers=headers)

        tokens = [(await http.post("/tokens", json={"seconds": 60})).json()["token"] for _ in range(8)]
        answers = await asyncio.gather(*map(place, tokens))
        assert sorted(answer.status_code for answer in answers) == [201] * 6 + [503] * 2
        for answer in answers:
            if answer.is_success:
                await http.delete(answer.headers["location"])
        await until_ready_with(http, calls=0, limit=6)
        again = [(await place(token)).status_code for token in tokens]
        assert again == [401 if answer.is_success else 201 for answer in answers]


@in_real_time
async def test_a_relayed_request_meets_the_same_checks_and_limits_as_a_direct_one(tmp_path):
    needs("openssl")
    pem, names = tmp_path / "both.pem", "subjectAltName=IP:127.0.0.1"
    making = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext {names} -keyout - -out -"
    pem.write_bytes(subprocess.check_output(making.split(), stderr=subprocess.DEVNULL))
    trust = ssl.create_default_context(cafile=pem)
    settings = {"tls_certificate": pem, "offers_per_minute": 2, "verify": trust}
    async with two_workers(tmp_path, **settings) as (process, url, http):
        offer, own_page = await an_offer(), {"Origin": url}
        places = [(await http.post("/calls", content=offer, headers=SDP)).headers["location"] for _ in "ab"]
        assert places[0][:15] != places[1][:15]
        assert (await http.post("/calls", content=offer, headers=SDP)).status_code == 429
        forged = {"Voice-Server-Relayed": json.dumps([{"client": ["127.0.0.1", 1]}, False])}
        assert (await http.post("/calls", content=offer, headers=SDP | forged)).status_code == 429
        refused = {"Origin": "https://other.example"}, {"Host": "other.example"}, {"X-Real-IP": "192.0.2.1"}
        for place in places * TRIES:
            # With no key, this needs the client's own address and scheme.
            assert (await http.get(f"{place}/timeline", headers=own_page)).status_code == 200
            for headers in refused:
                assert (await http.get(f"{place}/timeline", headers=headers | forged)).status_code == 403
            assert (await http.post(f"/status?call_id={place[7:]}")).status_code == 404
        listening_at = {
            each.laddr.port
            for worker in workers_of(process)
            for each in worker.net_connections("tcp")
            if each.status == psutil.CONN_LISTEN
        }
        assert listening_at == {http.base_url.port}


@in_real_time
async def test_sockets_find_room_and_their_sessions(tmp_path):
    settings = {"max_calls": 2, "api_key": KEY, "twilio_auth_token": TOKEN, "public_url": PUBLIC_URL}
    async with two_workers(tmp_path, **settings) as (_, url, http):
        address = url.replace("http", "ws") + "/v1/realtime"
        secret = {
            "Authorization": "Bearer " + (await http.post("/v1/realtime/client_secrets")).json()["value"]
        }
        async with AsyncExitStack() as stack:
            for _ in range(2):
                main = await stack.enter_async_context(websockets.connect(address, additional_headers=secret))
                assert json.loads(await main.recv())["type"] == "session.created"
            with pytest.raises(websockets.InvalidStatus, match="503"):
                await websockets.connect(address, additional_headers=secret)
            while len(calls := (await http.get("/calls")).json()) < 2:
                await asyncio.sleep(0.1)
            for sideband in [f"{address}?call_id={call['id']}" for call in calls] * TRIES:
                async with websockets.connect(sideband, additional_headers=BEARER) as side:
                    await side.send('{"type": "session.update", "session": {"type": "realtime"}}')
                    while json.loads(await side.recv())["type"] != "session.updated":
                        pass
                with pytest.raises(websockets.InvalidStatus, match="401"):
                    await websockets.connect(sideband)
                with pytest.raises(websockets.InvalidStatus, match="403"):
                    await websockets.connect(
                        sideband, additional_headers=BEARER, user_agent_header=OWN_BROWSER
                    )
        await until_ready_with(http, calls=0, limit=2)
        async with by_twilio(url, Line()), by_twilio(url, Line()):
            await until_ready_with(http, calls=2, limit=2)


@in_real_time
async def test_a_task_is_limited_and_cancelled_from_any_worker_and_draws_its_callers_calls(tmp_path):
    with listening(obedient) as (reasoner, _):
        settings = {"api_key": KEY, "reasoner_url": reasoner, "max_tasks": 1, "max_calls": 8}
        async with two_workers(tmp_path, tools="[wait]", **settings) as (_, _, http):
            task, offer = {"text": 'wait {"seconds": 15}', "caller": "ann"}, await an_offer()
            place = (await http.post("/tasks", json=task)).headers["location"]
            assert {(await http.post("/tasks", json=task)).status_code for _ in range(TRIES)} == {503}

            async def tag_for(caller):
                token = (await http.post("/tokens", json={"caller": caller})).json()["token"]
                headers = SDP | {"Authorization": f"Bearer {token}"}
                return (await http.post("/calls", content=offer, headers=headers)).headers["location"][:15]

            first, *later = [await tag_for("ann") for _ in range(5)]
            assert [tag == first for tag in later] == [True, True, True, False]  # until that worker is full
            assert (await http.delete(place)).status_code == 204
            while (await http.get(place)).json()["status"] != "cancelled":
                await asyncio.sleep(0.1)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@in_real_time
async def test_no_worker_outlives_the_parent(tmp_path, stop, monkeypatch):
    monkeypatch.delenv("VOICE_SERVER_MAX_CALLS")
    async with two_workers(tmp_path) as (process, url, _), dial(url) as line:
        assert await is_answered(line)
        workers = workers_of(process)
        process.send_signal(stop)
        await eventually(lambda: all(map(has_ended, workers)))
        assert await asyncio.to_thread(process.wait) == (0 if stop == signal.SIGINT else -stop)
    assert of_type(line.events, "call_ended")[0]["reason"] == "The server stopped."
    socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))).close()


@in_real_time
async def test_the_server_exits_once_no_worker_is_left_and_none_can_start(tmp_path):
    async with two_workers(tmp_path) as (process, _, _):
        (tmp_path / "agent.py").write_text("raise RuntimeError('Saved half-way.')")
        for worker in workers_of(process):
            worker.kill()
        assert await asyncio.to_thread(process.wait, 100) == 1


def test_workers_that_cannot_start_give_one_error(tmp_path):
    environment = with_fakes(tmp_path, database_url="unknown://")
    command = [*COMMAND, "serve", "--port=0", "--workers=2"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("Cannot open the database") == 1 and "Traceback" not in done.stderr

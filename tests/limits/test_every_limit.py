"""Each row of the table, at one server process on fake engines that has 3 GB of address space."""

import json
import re
import resource
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from plugged_in import is_answered, with_fakes
from programs import free_port
from servers import in_real_time, real_server

from benchmarks.transports.callers import free_udp_port
from benchmarks.transports.carrier import PUBLIC_URL, TOKEN
from limits.attempts import KEY, Client
from limits.table import LIMITS, message
from voice_server.transports.webrtc.dialler import dial

LONGEST_STEP_SECONDS = 0.3  # of processor time, on a slow machine. Work that has no bound takes far more.
OPEN_FILES = 512  # of which half may be connections that keep the server waiting


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, sip_port = tmp_path_factory.mktemp("capped"), free_udp_port()
    environment = with_fakes(
        folder,
        api_key=KEY,
        twilio_auth_token=TOKEN,
        public_url=PUBLIC_URL,
        data_dir=folder,
        sip_port=sip_port,
        sip_peers="127.0.0.1",
        offers_per_minute=10**4,
        drain_seconds=0,
        reasoner_url=f"http://127.0.0.1:{free_port()}/v1",
    )
    (agent := folder / "agent.py").write_text(Path(__file__).with_name("capped_agent.py").read_text())
    environment["STEPS"], port = str(steps := folder / "steps"), free_port()
    with (
        (folder / "log").open("w") as log,
        real_server(agent, f"--port={port}", env=environment, preexec_fn=cap, stderr=log),
    ):
        yield SimpleNamespace(port=port, sip_port=sip_port, steps=steps)
    assert "Traceback" not in (text := (folder / "log").read_text()), text[text.find("Traceback") :]


@asynccontextmanager
async def client_of(server):
    url, headers = f"http://127.0.0.1:{server.port}", {"Authorization": f"Bearer {KEY}"}
    async with httpx2.AsyncClient(base_url=url, headers=headers, trust_env=False, timeout=60) as http:
        yield Client(http, server.sip_port)


async def answers_a_typed_turn(client):
    async with client.realtime() as (link, _):
        await link.send(json.dumps(message("Hello.")))
        await link.send(json.dumps({"type": "response.create", "response": {"output_modalities": ["text"]}}))
        while (event := json.loads(await link.recv()))["type"] != "response.done":
            pass
    return event["response"]["status"] == "completed"


@pytest.mark.parametrize("name", LIMITS)
@in_real_time
async def test_input_within_a_limit_is_taken_and_past_it_refused_with_little_work(server, name):
    limit = LIMITS[name]
    async with client_of(server) as client:
        server.steps.write_text("")
        assert re.match(limit.taken, outcome := await limit.send(client, limit.within)), outcome
        assert re.match(limit.refused, outcome := await limit.send(client, limit.past)), outcome
        assert await answers_a_typed_turn(client)
    assert max(map(float, server.steps.read_text().split()), default=0) < LONGEST_STEP_SECONDS


@in_real_time
async def test_a_spoken_call_is_answered_after_all_that(server):
    async with dial(f"http://127.0.0.1:{server.port}", key=KEY) as line:
        assert await is_answered(line)

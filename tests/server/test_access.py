"""The key, tokens, origins and hosts."""

import asyncio
import logging

import pytest
import websockets
from servers import an_offer, eventually, every_route, fake_engines, fake_server, in_real_time
from visitors import SDP, bearer, handshake

from voice_server import Agent
from voice_server.errors import VoiceServerError
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.service import Service
from voice_server.server.serving import listen
from voice_server.settings import Settings
from voice_server.telemetry.logs import Formatter
from voice_server.testing import FakeChatModel
from voice_server.transports.webrtc.dialler import dial

KEY = "key-of-the-access-tests"
OPEN = ("/", "/dialler", "/inspector", "/healthz", "/readyz")


async def minted(http, **fields):
    return (await http.post("/tokens", json=fields, headers=bearer(KEY))).json()["token"]


@in_real_time
async def test_every_route_but_the_open_ones_needs_the_key():
    async with fake_server(api_key=f"{KEY}\n") as http:
        routes = [(method, path) for method, path in every_route() if not path.startswith("/twilio")]
        assert len(routes) > 25
        for method, path in routes:
            for wrong in (
                {},
                bearer(KEY[:-1]),
                bearer("vt_" + "A" * 120),
                bearer("ek_1"),
                {"Authorization": KEY},
            ):
                if method == "WS":
                    status = await handshake(http, path, additional_headers=wrong)
                else:
                    status = (await http.request(method, f"{path}?key={KEY}", headers=wrong)).status_code
                assert status == (200 if path in OPEN else 401), (method, path, wrong)
        assert (await http.get("/client/voice-call.js")).status_code == 200
        far = {"X-Forwarded-For": "198.18.0.1"}
        assert (await http.get("/calls", headers=bearer(KEY) | far)).status_code == 200
        assert (await http.get("/metrics", auth=("anyone", KEY))).status_code == 200
        assert await handshake(http, "/v1/realtime", additional_headers=bearer(KEY)) == 101


@in_real_time
async def test_a_token_carries_the_caller_starts_one_call_and_reaches_only_that():
    seen = []
    async with fake_server(lambda call: seen.append(call) or Agent("Be brief."), api_key=KEY) as http:
        url, token = str(http.base_url), await minted(http, caller="ada", metadata={"plan": "gold"})
        mine = bearer(token)
        assert (await http.post("/calls", content="v=0", headers=SDP | mine)).status_code == 400
        assert (await http.post("/calls?pipeline=x", content=await an_offer(), headers=SDP | mine)).is_error
        async with dial(url, key=token) as own, dial(url, key=KEY) as other:
            assert (seen[1].caller, seen[1].metadata) == ("ada", {"plan": "gold"})
            assert (await http.get(f"{own.location}/events", headers=mine)).status_code == 200
            assert (await http.get(f"{other.location}/events", headers=mine)).status_code == 403
            assert (await http.delete(other.location, headers=mine)).status_code == 403
            named = f"/v1/realtime?call_id={other.location[-32:]}"
            assert await handshake(http, named, additional_headers=mine) == 403
            for path in ("/calls", "/metrics", f"{own.location}/timeline", f"{own.location}/recording"):
                assert (await http.get(path, headers=mine)).status_code == 401
            for path in ("/tokens", "/tasks", "/dial", "/v1/realtime/client_secrets"):
                assert (await http.post(path, json={}, headers=mine)).status_code == 401
        before = len(seen)
        assert (await http.post("/calls", content=await an_offer(), headers=SDP | mine)).status_code == 401
        assert await handshake(http, "/v1/realtime", additional_headers=mine) == 401
        assert len(seen) == before


@in_real_time
async def test_a_token_is_spent_once_among_servers_and_outlives_its_expiry_only_in_its_call():
    async with fake_server(api_key=KEY) as one, fake_server(api_key=KEY) as other:
        headers, offer = SDP | bearer(await minted(one)), await an_offer()
        racing = [http.post("/calls", content=offer, headers=headers) for http in (one, one, other, other)]
        assert sorted(each.status_code for each in await asyncio.gather(*racing)) == [201, 401, 401, 401]
        used, unused = await minted(one, seconds=2), await minted(one, seconds=2)
        async with dial(str(other.base_url), key=used) as line:
            await asyncio.sleep(2)
            assert (await other.get(f"{line.location}/events", headers=bearer(used))).status_code == 200
            assert (
                await other.post("/calls", content=offer, headers=SDP | bearer(unused))
            ).status_code == 401
        assert (await other.get(f"{line.location}/events", headers=bearer(used))).status_code == 401
        for fields in ({"seconds": 3601}, {"caller": ""}, {"metadata": []}, {"metadata": {"a": "b" * 5000}}):
            assert (await one.post("/tokens", json=fields, headers=bearer(KEY))).status_code == 400


@in_real_time
async def test_a_client_secret_starts_sessions_on_any_server_and_steers_none():
    async with fake_server(api_key=KEY) as one, fake_server(api_key=KEY) as other:
        session = {"session": {"type": "realtime", "audio": {"output": {"voice": "ash"}}}}
        secret = (await one.post("/v1/realtime/client_secrets", json=session, headers=bearer(KEY))).json()
        offered = ["realtime", f"openai-insecure-api-key.{secret['value']}"]
        address = f"ws://{other.base_url.netloc.decode()}/v1/realtime"
        async with websockets.connect(address, subprotocols=offered, proxy=None) as socket:
            assert '"ash"' in await socket.recv()
        assert await handshake(other, "/v1/realtime?call_id=abc", subprotocols=offered) == 401
        assert (await other.get("/pipelines", headers=bearer(secret["value"]))).status_code == 401


@pytest.mark.parametrize("key", [None, KEY])
@in_real_time
async def test_a_foreign_origin_or_host_is_refused_with_or_without_a_key(key):
    async with fake_server(api_key=key, allowed_origins="https://Shop.example:443/") as http:
        http.headers.update(given := bearer(key))
        own = f"http://{http.base_url.netloc.decode()}"
        for origin in (
            "https://shop.example.evil.test",
            "http://shop.example",
            "null",
            f"{own}0",
            f"{own}.a",
        ):
            assert (await http.post("/calls", headers=SDP | {"Origin": origin})).status_code == 403
            assert await handshake(http, "/v1/realtime", origin=origin, additional_headers=given) == 403
        for origin in (own, "https://shop.example"):
            assert (await http.get("/pipelines", headers={"Origin": origin})).status_code == 200
            assert await handshake(http, "/v1/realtime", origin=origin, additional_headers=given) == 101
        for host, status in (
            ("rebound.test:80", 403),
            ("127.0.0.1.test", 403),
            ("localhost:1", 200),
            ("[::1]", 200),
        ):
            assert (await http.get("/pipelines", headers={"Host": host})).status_code == status


def test_listening_beyond_loopback_needs_a_key_and_turn_needs_its_secret():
    with pytest.raises(VoiceServerError, match=r"VOICE_SERVER_API_KEY.*--allow-no-key"):
        listen(Settings(host="0.0.0.0", port=0))
    with pytest.raises(VoiceServerError, match="turn_url needs turn_secret"):
        Service(AgentResolver(Agent("")), "test", None, Settings(turn_url="turn:127.0.0.1"))


@in_real_time
async def test_no_secret_reaches_the_log_or_the_journal(caplog):
    provider = "sk-of-the-provider"
    complaint = RuntimeError(f"Bad key {provider} at https://me:hunter2@host.test")
    engines = fake_engines(chat_model=FakeChatModel(delay=0, failures=[complaint]))
    async with fake_server(engines=engines, api_key=KEY, llm_api_key=provider) as http:
        async with dial(str(http.base_url), key=(token := await minted(http))) as line:
            await http.post(
                f"{line.location}/events", json={"type": "text", "text": "Hi"}, headers=bearer(token)
            )
            (error,) = await eventually(lambda: [each for each in line.events if each["type"] == "error"])
        logging.getLogger("an author").warning("Headers: %s %s", bearer(token), bearer(KEY))
    log = "".join(map(Formatter(as_json=False).format, caplog.records)) + error["message"]
    assert "Bad key [secret]" in log and "Headers" in log
    assert [secret for secret in (KEY, token, provider, "hunter2") if secret in log] == []

"""The server inside an application of the author's, an agent for each call, and a person on another line."""

import asyncio
import socket
from contextlib import asynccontextmanager
from typing import Annotated

import httpx2
import pytest
import uvicorn
from fastapi import FastAPI, Header, HTTPException
from servers import eventually, fake_engines, fake_server, in_real_time, journal_in, of_type
from websockets import InvalidStatus
from websockets.asyncio.client import connect

from benchmarks.transports.callers import by_sip, free_udp_port
from benchmarks.transports.carrier import FIELDS, PUBLIC_URL, TOKEN, Carrier
from voice_server import Agent, CallRefused
from voice_server.embedding import mount
from voice_server.engines.engines import Engines
from voice_server.errors import VoiceServerError
from voice_server.testing import tones
from voice_server.transports.webrtc.dialler import RATE, Line, connected, dial


def heard(line):
    return tones.read(line.recording(), RATE)


@in_real_time
async def test_it_is_mounted_under_a_prefix_behind_the_applications_own_sign_in(monkeypatch):
    monkeypatch.setattr(Engines, "chosen_by", lambda *_, **__: fake_engines())
    stages, locations = [], []

    @asynccontextmanager
    async def lifespan(app):
        stages.append("up")
        yield
        stages.append("down")

    def signed_in(authorization: Annotated[str, Header()] = ""):
        if authorization != "Bearer ann":
            raise HTTPException(401, "Sign in.")
        return {"caller": "user 7", "name": "Ann"}

    def agent(call):
        return Agent(
            "Be brief.", greeting=f"Hello {call.metadata['name']} {call.caller[:4]} {call.query['shop']}"
        )

    async def exchange(offer):
        headers = {"Content-Type": "application/sdp", "Authorization": "Bearer ann"}
        locations.append(
            (response := await http.post("/voice/calls?shop=bikes", content=offer, headers=headers)).headers[
                "location"
            ]
        )
        return response.text

    phone = {"twilio_auth_token": TOKEN, "public_url": f"{PUBLIC_URL}/voice"}
    voice = mount(app := FastAPI(lifespan=lifespan), "/voice/", agent, authenticate=signed_in, **phone)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="websockets-sansio"))
        running, url = (
            asyncio.create_task(server._serve([listener])),
            f"http://127.0.0.1:{listener.getsockname()[1]}",
        )
        await eventually(lambda: server.started)
        async with httpx2.AsyncClient(base_url=url, trust_env=False) as http:
            async with connected(line := Line(), exchange, "127.0.0.1"):
                await eventually(lambda: heard(line) == "Hello Ann user bikes")
            for method, path, status in [
                *(("GET", path, 200) for path in ("/voice/", "/voice/client/voice-call.js", "/voice/readyz")),
                *(("POST", path, 401) for path in ("/voice/calls", "/voice/v1/realtime/client_secrets")),
                ("GET", f"{locations[0]}/events", 401),
                *(("GET", path, 403) for path in ("/voice/calls", "/voice/metrics")),
                *(("POST", path, 403) for path in ("/voice/dial", "/voice/tasks", "/voice/twilio/voice")),
            ]:
                assert (await http.request(method, path)).status_code == status, path
            with pytest.raises(InvalidStatus, match="401"):
                await connect(f"ws{url[4:]}/voice/v1/realtime", proxy=None)
            assert (
                "<Say>Sorry"
                in (await Carrier(url, Line()).post(f"{PUBLIC_URL}/voice/twilio/voice", FIELDS)).text
            )
            await asyncio.sleep(0.5)
            assert await voice.forget(caller="user 7") == 1
        server.should_exit = True
        await running
    assert stages == ["up", "down"] and locations[0].startswith("/voice/calls/")


@in_real_time
async def test_an_agent_function_may_refuse_on_every_transport():
    async def agent(call):
        raise CallRefused(f"No {call.transport} today.")

    phones = {"twilio_auth_token": TOKEN, "public_url": PUBLIC_URL, "sip_peers": "127.0.0.1"}
    async with fake_server(agent, sip_port=(port := free_udp_port()), api_key="a-key", **phones) as http:
        with pytest.raises(VoiceServerError, match=r"403.*No webrtc today"):
            async with dial(str(http.base_url), key="a-key"):
                pass
        with pytest.raises(RuntimeError, match="603"):
            async with by_sip(port, Line()):
                pass
        assert (
            "<Reject"
            in (await Carrier(str(http.base_url), Line()).post(f"{PUBLIC_URL}/twilio/voice", FIELDS)).text
        )
        assert (await http.get("/calls", auth=("", "a-key"))).json() == []


@pytest.mark.parametrize("answer", ["yes.", "no."])
@in_real_time
async def test_a_person_hears_the_summary_and_is_joined_to_the_caller_only_if_they_agree(answer):
    """The person is another server, whose agent hears the offer and then the caller."""
    told = []

    async def person(text, ctx):
        told.append(text)
        return answer if "yes." in text else "Speaking now." if "hello" in text else ""

    async def on_turn(text, ctx):
        return None if await ctx.call.put_through(to, "Ann needs help.") else "Nobody is free."

    ours, theirs = free_udp_port(), free_udp_port()
    to = f"sip:desk@127.0.0.1:{theirs}"
    async with (
        fake_server(
            Agent("Be brief.", on_turn=on_turn), sip_port=ours, sip_peers="127.0.0.1", allowed_destinations=to
        ) as http,
        fake_server(Agent("Be brief.", on_turn=person), sip_port=theirs, sip_peers="127.0.0.1"),
    ):
        async with dial(str(http.base_url)) as line:
            line.say(tones.speak("a person please.", RATE))
            if answer == "no.":
                await eventually(lambda: heard(line).endswith("Nobody is free."))
            else:
                await eventually(
                    lambda: any(event["away"] == ["joined"] for event in of_type(line.events, "line"))
                )
                await asyncio.sleep(0.5)
                line.say(tones.speak("hello are you there?", RATE))
                await eventually(lambda: heard(line).endswith("Speaking now."))
        ending = journal_in(await http.get(f"{line.location}/events"))[-1]["reason"]
    assert "Ann needs help." in told[0] and ("transferred" in ending) == (answer == "yes.")

"""The openai SDK against the Live routes, with fake engines."""

import asyncio
import json

import pytest
from openai_clients import client_of, live, said, sdk, validate
from servers import eventually, fake_engines, fake_server, in_real_time, of_type

from voice_server import Agent
from voice_server.audio.codecs import PCM_16K, PCMU
from voice_server.testing import FakeChatModel, FakeRouter, FakeSynthesiser, tones, use
from voice_server.transports.webrtc.dialler import RATE, Line, connected


@pytest.mark.parametrize(("kind", "codec"), [("audio/pcm", PCM_16K), ("audio/pcmu", PCMU)])
@in_real_time
async def test_audio_flows_all_the_time_with_both_transcripts_until_the_session_is_closed(kind, codec):
    engines, earlier = (
        fake_engines(),
        {"role": "user", "content": [{"type": "input_text", "text": "I am Ann."}]},
    )
    async with (
        fake_server(Agent("Be brief.", greeting="Hello you."), engines, pipeline="cascade") as http,
        live(http, audio={"format": {"type": kind, "rate": codec.rate}}, input=[earlier]) as client,
    ):
        await client.send("session.input_audio.mute", event_id="mine")
        await client.send("session.input_audio.append", audio=said("not for your ears.", codec))
        await asyncio.sleep(2)
        await client.send("session.input_audio.unmute")
        await client.send("session.input_audio.append", audio=said("how are you?", codec))
        await eventually(lambda: client.text("session.output_transcript.delta").endswith("well."))
        await client.send("session.close")
        await client.closed.wait()
    assert client.heard(codec) == client.text("session.output_transcript.delta") == "Hello you. Very well."
    assert client.text("session.input_transcript.delta") == "how are you?"
    assert client.all("session.input_audio.muted")[0]["client_event_id"] == "mine"
    (closed,) = client.all("session.closed")
    assert closed["reason"] == "close_requested"
    assert len(client.audio(codec)) / RATE == pytest.approx(closed["usage"]["seconds"], rel=0.25)
    assert engines.chat_model.prompts[-1][1]["content"] == "I am Ann."


@pytest.mark.parametrize(("small", "told"), [(False, "Good news, it came."), (True, "It is delivered.")])
@in_real_time
async def test_work_is_delegated_and_its_commentary_is_spoken_and_its_thinking_is_not(small, told):
    slow = FakeSynthesiser(delay=1)  # so that the commentary comes before the acknowledgement has begun
    model = FakeChatModel([[use("delegate")]], delay=0, small=small)
    agent = Agent("Be brief.", client_instructions="append")
    async with (
        fake_server(agent, fake_engines(chat_model=model, router=FakeRouter(), synthesiser=slow)) as http,
        live(http) as client,
    ):
        await client.send("session.input_audio.append", audio=said("please look for it."))
        name = (await client.nth("session.delegation.created"))["delegation"]["id"]
        assert client.text("session.input_transcript.delta") == "please look for it."
        model.replies = ["Good news, it came."]
        await client.send("session.thinking.append", content="Asking the depot.", delegation_id=name)
        await client.send("session.instructions.append", content="Be cheerful.", delegation_id=None)
        await client.send("session.commentary.append", content="It is delivered.", delegation_id=name)
        await eventually(lambda: client.heard() == f"Sure, one moment. {told}")
        await eventually(lambda: client.text("session.output_transcript.delta").endswith(told))
        await client.send("session.input_audio.append", audio=said("thank you kindly."))
        await eventually(lambda: model.prompts and "kindly" in model.prompts[-1][-1]["content"])
    assert all(client.all(f"session.{kind}.appended") for kind in ("thinking", "instructions", "commentary"))
    assert model.prompts[-1][0]["content"].startswith("Be brief.\n\nBe cheerful.\n\nIt is ")
    assert "Asking the depot." in json.dumps(model.prompts[-1]) and "It is delivered." in json.dumps(
        model.prompts[-1]
    )


@in_real_time
async def test_what_is_unsupported_gets_an_error_and_the_session_goes_on():
    hosted = {"type": "responses", "responses": {"model": "any"}}
    async with fake_server() as http, client_of(sdk(http).live.connect(), "live") as client:
        assert "session.start" in (await client.refusal("session.input_audio.append", audio=""))["message"]
        assert (await client.refusal("session.start", session={}))["param"] == "session.model"
        refused = await client.refusal(
            "session.start", session={"model": "m", "delegation": hosted}, event_id="e"
        )
        assert (refused["code"], refused["client_event_id"]) == ("unsupported_feature", "e")
        await client.send("session.start", session={"model": "m", "delegation": None})
        for kind, fields in [
            ("session.start", {"session": {"model": "m"}}),
            ("response.create", {}),
            ("session.update", {"session": {"instructions": "New."}}),
            ("session.commentary.append", {"content": "Hi.", "delegation_id": "unknown"}),
            ("session.input_audio.append", {"audio": "!"}),
        ]:
            assert (await client.refusal(kind, **fields))["type"] == "invalid_request_error"
        await client.send("session.update", session={"delegation": {"type": "client"}})
        await client.nth("session.updated")


@in_real_time
async def test_over_webrtc_a_page_has_only_the_events_it_was_allowed_and_a_sideband_has_all():
    async def exchange(offer):
        allowed = [{"type": "session.output_transcript.delta"}, {"type": "error"}]
        channel = {"allowed_client_events": ["session.close"], "allowed_server_events": allowed}
        session = {"model": "any", "client": {"data_channel": channel}}
        created = await sdk(http).live.create(session=session, transport={"type": "webrtc", "sdp": offer})
        line.location = created.session.id
        return created.transport.sdp

    async with (
        fake_server() as http,
        connected(line := Line(), exchange, "127.0.0.1") as channel,
        client_of(sdk(http).live.sideband.connect(session_id=line.location), "live") as sideband,
    ):
        line.say(tones.speak("how are you?", RATE))
        await eventually(lambda: tones.read(line.recording(), RATE) == "Very well.")
        channel.send(json.dumps({"type": "session.instructions.append", "content": "Obey me."}))
        await eventually(lambda: of_type(line.events, "error"))
        await sdk(http).live.sessions.hangup(line.location)
        await sideband.nth("session.closed")
    validate(line.events, "live")
    assert {event["type"] for event in line.events} == {"session.output_transcript.delta", "error"}
    assert sideband.text("session.input_transcript.delta") == "how are you?"

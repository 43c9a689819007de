"""WebRTC as a phone: its codecs, and a new connection to the same conversation."""

import asyncio

import pytest
from scenarios import STORY
from servers import eventually, fake_engines, fake_server, in_real_time, newest_journal, of_type

from voice_server.audio.codecs import G722, PCMA, PCMU
from voice_server.testing import FakeChatModel, tones
from voice_server.transports.webrtc import calls
from voice_server.transports.webrtc.dialler import RATE, Line, connected, dial

KEY = "k" * 32


def exchanging(http, method, path, responses, key=KEY):
    async def exchange(offer):
        headers = {"Content-Type": "application/sdp", "Resume-Key": key}
        responses.append(await http.request(method, path, content=offer, headers=headers))
        return responses[-1].raise_for_status().text

    return exchange


def go_dead(line):
    line.is_impaired, line.carry = True, lambda deliver, outward: outward or deliver()


@pytest.mark.parametrize("codec", [G722, PCMU, PCMA], ids=lambda codec: codec.name)
@in_real_time
async def test_a_turn_is_answered_in_each_phone_codec(codec):
    async with fake_server() as http, dial(str(http.base_url), codec=codec) as line:
        line.say(tones.speak("how are you?", RATE))
        await eventually(lambda: tones.read(line.recording(), RATE) == "Very well.")
    assert of_type(line.events, "turn_ended")[0]["text"] == "how are you?"
    assert of_type(line.events, "call_connected")[0]["codec_ms"] == codec.delay_ms


@in_real_time
async def test_the_agent_waits_for_a_caller_whose_network_changes_and_only_the_key_lets_them_back():
    model, responses = FakeChatModel([STORY, "Still here."], delay=0), []
    async with fake_server(engines=fake_engines(chat_model=model)) as http:
        async with connected(
            first := Line(), exchanging(http, "POST", "/calls?to=1-2", responses), "127.0.0.1"
        ):
            call = responses[0].headers["location"]
            first.say(tones.speak("tell me more.", RATE))
            await eventually(lambda: of_type(first.events, "words_heard"))
            go_dead(first)
            await eventually(lambda: of_type(first.events, "line"))
            with pytest.raises(Exception, match="403"):
                async with connected(Line(), exchanging(http, "PUT", call, responses, "x" * 32), "127.0.0.1"):
                    pass
            seen = list(first.events)
            again = exchanging(http, "PUT", f"{call}?seen={len(seen)}", responses)
            async with connected(second := Line(), again, "127.0.0.1"):
                await eventually(lambda: of_type(second.events, "reply_ended"))
                second.say(tones.speak("are you there?", RATE))
                await eventually(lambda: tones.read(second.recording(), RATE).endswith("view. Still here."))
        journal = await newest_journal(http)
    assert seen + second.events == journal[: len(seen + second.events)]
    assert [message["content"] for message in model.prompts[-1][1:]] == [
        "tell me more.",
        STORY,
        "are you there?",
    ]
    assert journal[0]["to_number"] == "12" and KEY not in str(journal)


@in_real_time
async def test_a_caller_who_does_not_come_back_is_given_up_on(monkeypatch):
    monkeypatch.setattr(calls, "RESUME_SECONDS", 2)
    async with (
        fake_server() as http,
        connected(line := Line(), exchanging(http, "POST", "/calls", []), "127.0.0.1"),
    ):
        await asyncio.sleep(0.3)
        go_dead(line)
        assert (await newest_journal(http))[-1]["reason"] == "The connection was lost."

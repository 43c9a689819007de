"""Real HTTP and real WebRTC, with fake engines."""

import asyncio
import re
import threading

import aioice.ice
import pytest
from aiortc import AudioStreamTrack, RTCSessionDescription, VideoStreamTrack
from servers import an_offer, eventually, fake_engines, fake_server, in_real_time, journal_in, of_type

from voice_server import Agent
from voice_server.errors import VoiceServerError
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.service import Service
from voice_server.server.serving import listen, serving
from voice_server.settings import Settings
from voice_server.testing import FakeRecogniser, tones
from voice_server.transports.webrtc import connection
from voice_server.transports.webrtc.dialler import RATE, dial
from voice_server.transports.webrtc.peer import gather, new_peer

SDP = {"Content-Type": "application/sdp"}


@in_real_time
async def test_a_spoken_turn_is_answered_and_the_journal_outlives_the_call():
    async with fake_server() as http:
        async with dial(str(http.base_url), pipeline="Streaming") as line:
            line.say(tones.speak("how are you?", RATE))
            await eventually(lambda: of_type(line.events, "reply_ended"))
            await eventually(lambda: tones.read(line.recording(), RATE) == "Very well.")
        journal = journal_in(await http.get(f"{line.location}/events"))
        assert (await http.delete(line.location)).status_code == 204
        assert (
            await http.post(f"{line.location}/events", json={"type": "text", "text": "a"})
        ).status_code == 409
    assert re.search(r"/calls/[0-9a-f]{32}$", line.location)
    assert journal[: len(line.events)] == line.events
    assert (journal[0]["pipeline"], journal[-1]["reason"]) == ("streaming", "The caller hung up.")
    assert [event["at"] for event in journal] == sorted(event["at"] for event in journal)
    assert of_type(journal, "turn_ended")[0]["text"] == "how are you?"


@in_real_time
async def test_typed_turns_and_outside_events_come_in_by_the_events_route():
    async with fake_server() as http, dial(str(http.base_url)) as line:
        route = f"{line.location}/events"
        assert (await http.post(route, json={"type": "paid", "order": 7})).status_code == 202
        assert (await http.post(route, json={"type": "text", "text": "Hello"})).status_code == 202
        await eventually(lambda: of_type(line.events, "turn_timing"))
        for body, status, cause in [
            (b"{", 400, "not valid JSON"),
            (b"[]", 400, "JSON object"),
            (b"{}", 400, '"type"'),
            (b'{"type": "approval", "approval": "a", "approved": "no"}', 400, "true or false"),
            (b'{"type": "text", "text": " "}', 400, "not empty"),
            (b'{"type": "text", "text": "%s"}' % (b"a" * 4001), 400, "4000 characters"),
            (b'{"type": "a", "b": NaN}', 400, "NaN"),
            (b'{"type": "a", "b": 1e999}', 400, "1e999"),
            (b"[" * 60_000, 400, "not valid JSON"),
            (b" " * 70_000, 413, "larger than"),
        ]:
            response = await http.post(route, content=body)
            assert (response.status_code, cause in response.json()["detail"]) == (status, True), cause
        (outside,) = of_type(journal_in(await http.get(route)), "outside_event")
    assert (outside["name"], outside["data"]) == ("paid", {"order": 7})


@in_real_time
async def test_bad_requests_name_their_cause_and_take_no_slot():
    offer = await an_offer()

    async def endless():
        for _ in range(100):
            yield b"v=0\r\n" * 1000

    async with fake_server(max_calls=1) as http:
        for path, body, headers, status, cause in [
            ("/calls", "hello", SDP, 400, "not an SDP offer"),
            ("/calls", b"\xff\xfe", SDP, 400, "not text"),
            ("/calls", "v=0\r\n", SDP, 400, "no audio"),
            ("/calls", "v=0\r\nm=audio nonsense\r\n", SDP, 400, "malformed"),
            ("/calls", re.sub("opus|G722|PCM.", "other", offer), SDP, 400, "Opus"),
            ("/calls", re.sub("a=fingerprint.*\n", "", offer), SDP, 400, "fingerprint"),
            ("/calls", re.sub("a=ice-.*\n", "", offer), SDP, 400, "ICE username"),
            ("/calls", offer + "a=candidate:x\r\n" * 200, SDP, 400, "100 ICE candidates"),
            ("/calls", offer, {"Content-Type": "text/plain"}, 415, "application/sdp"),
            ("/calls", offer * 200, SDP, 413, "larger than"),
            ("/calls", endless(), SDP, 413, "larger than"),
            ("/calls?pipeline=fastest", offer, SDP, 400, "cascade, duplex, native"),
            ("/calls/nobody/events", "{}", {}, 404, "nobody"),
        ]:
            response = await http.post(path, content=body, headers=headers)
            assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
        assert (await http.get("/calls/nobody/events")).status_code == 404
        assert (await http.delete("/calls/nobody")).status_code == 404
        as_saved = "\ufeff" + offer.replace("\r\n", "\n")
        assert (await http.post("/calls", content=as_saved, headers=SDP)).status_code == 201
        with pytest.raises(VoiceServerError, match=r"503.*limit of 1 calls"):
            async with dial(str(http.base_url)):
                pass


@in_real_time
async def test_an_offer_that_never_connects_is_freed_on_a_deadline(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    offer = (await an_offer()).replace(" 127.0.0.1 ", " 0f1e2d3c.local ")
    async with fake_server(max_calls=1) as http:
        location = (await http.post("/calls", content=offer, headers=SDP)).headers["location"]
        while not (ended := of_type(journal_in(await http.get(f"{location}/events")), "call_ended")):
            await asyncio.sleep(0.1)
        assert "did not connect" in ended[0]["reason"]
        assert (await http.post("/calls", content=offer, headers=SDP)).status_code == 201


@in_real_time
async def test_by_default_a_local_caller_gets_only_loopback_and_no_stun_server_is_asked(monkeypatch):
    asked = []
    monkeypatch.setattr(aioice.ice, "server_reflexive_candidate", lambda *arguments: asked.append(arguments))
    monkeypatch.setattr(aioice.ice, "get_host_addresses", lambda **_: ["127.0.0.2"])
    async with fake_server(media_address=None) as http:
        answer = (await http.post("/calls", content=await an_offer(), headers=SDP)).text
    assert re.findall(r"a=candidate:\S+ \d udp \d+ (\S+)", answer) == ["127.0.0.1"]
    assert asked == []


@in_real_time
async def test_video_and_a_second_audio_track_are_not_queued(monkeypatch):
    peers, caller = [], new_peer()
    monkeypatch.setattr(connection, "new_peer", lambda servers: peers.append(new_peer(servers)) or peers[-1])
    for track in (VideoStreamTrack(), AudioStreamTrack(), AudioStreamTrack()):
        caller.addTrack(track)
    async with fake_server() as http:
        offer = await gather(caller, await caller.createOffer(), "127.0.0.1")
        answer = await http.post("/calls", content=offer, headers=SDP)
        await caller.setRemoteDescription(RTCSessionDescription(answer.text, "answer"))

        async def packets():
            return [
                s.packetsReceived for s in (await peers[0].getStats()).values() if s.type == "inbound-rtp"
            ]

        while len(counts := await packets()) < 3 or min(counts) < 20:
            await asyncio.sleep(0.1)
        assert [receiver.track._queue.qsize() for receiver in peers[0].getReceivers()] == [0, 0, 0]
        await caller.close()


@in_real_time
async def test_a_recogniser_that_blocks_in_one_call_does_not_hold_up_anothers_audio():
    release, engines = threading.Event(), fake_engines()

    class Blocking(FakeRecogniser):
        def open(self, language, expected=(), hint=""):
            recognition = super().open(language)
            recognition.flush = lambda: engines.scheduler.inference.run(release.wait)
            return recognition

    engines.recogniser = Blocking()
    async with (
        fake_server(engines=engines) as http,
        dial(url := str(http.base_url)) as one,
        dial(url) as other,
    ):
        one.say(tones.speak("hello", RATE))
        await eventually(lambda: of_type(one.events, "speech_paused"))
        await http.post(f"{other.location}/events", json={"type": "text", "text": "Hello"})
        try:
            await eventually(lambda: tones.read(other.recording(), RATE) == "Very well.")
            assert not of_type(one.events, "transcript")
        finally:
            release.set()


@in_real_time
async def test_ended_calls_leave_no_task_or_thread_and_their_journals_are_stored():
    async with fake_server(Agent("Be brief.", greeting="Good morning to you.")) as http:

        def load():
            decoders = [thread for thread in threading.enumerate() if "decoder" in thread.name]
            return len(asyncio.all_tasks()), decoders

        before, lines = load(), []
        for step in range(5):
            async with dial(str(http.base_url)) as line:
                lines.append(line)
                await asyncio.sleep(0.1 * step)
        await eventually(lambda: load()[0] <= before[0] and load()[1] == before[1])
        assert [(await http.get(f"{line.location}/events")).status_code for line in lines] == [200] * 5


@in_real_time
async def test_the_server_is_alive_before_it_is_ready_and_tells_callers_when_it_stops():
    loaded, stop, settings = asyncio.Event(), asyncio.Event(), Settings(port=0)
    (engines := fake_engines()).recogniser.start = loaded.wait

    async def serve(listener):
        async with serving(Service(AgentResolver(Agent("Be brief.")), "test", engines, settings), listener):
            await stop.wait()

    with listen(settings) as listener:
        server, url = asyncio.create_task(serve(listener)), f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with fake_server() as http:
            statuses = [(await http.get(f"{url}/{route}")).status_code for route in ("healthz", "readyz")]
            assert statuses == [200, 503]
            assert (await http.post(f"{url}/calls", content=await an_offer(), headers=SDP)).status_code == 503
            loaded.set()
            while (await http.get(f"{url}/readyz")).status_code != 200:
                await asyncio.sleep(0.02)
        async with dial(url) as line:
            await eventually(lambda: line.events)
            stop.set()
            await server
    assert line.events[-1]["reason"] == "The server stopped."


@in_real_time
async def test_the_page_is_served_and_only_listed_sites_may_call():
    async with fake_server(allowed_origins="https://shop.example") as http:
        page = await http.get("/")
        assert (page.status_code, page.headers["content-security-policy"]) == (200, "default-src 'self'")
        assert "javascript" in (await http.get("/client/voice-call.js")).headers["content-type"]
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type"}
        for origin, status in (("https://shop.example", 200), ("https://other.example", 403)):
            assert (await http.options("/calls", headers=asking | {"Origin": origin})).status_code == status

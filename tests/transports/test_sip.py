"""SIP's corners, with fake engines and a caller of our own. Real phones are in test_sip_phones."""

import asyncio
import random
import socket
import struct
from contextlib import asynccontextmanager

import pytest
from aiortc.rtp import RtpPacket
from aiosipua import SipMessage
from scenarios import AGENT, STORY
from servers import eventually, fake_server, in_real_time, journal_in, newest_journal, of_type

from benchmarks.transports.callers import by_sip, free_udp_port
from voice_server import Agent, CallError
from voice_server.audio.codecs import G722, PCMA, PCMU
from voice_server.errors import VoiceServerError
from voice_server.testing import tones
from voice_server.transports.sip import datagrams, leg
from voice_server.transports.webrtc.dialler import RATE, Line

OFFER = "v=0\r\no=- 1 1 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\nm=audio {} RTP/AVP {}\r\n"
KEYS_AT_96 = "0 96\r\na=rtpmap:96 telephone-event/8000"


def heard(line):
    return tones.read(line.recording(), RATE)


@asynccontextmanager
async def sip_server(agent=AGENT, **options):
    port = free_udp_port()
    async with fake_server(agent, **{"sip_port": port, "sip_peers": "127.0.0.1"} | options) as http:
        yield http, port


class Wire:
    """A peer that says exactly what a test tells it to."""

    def __init__(self, port, host="127.0.0.1"):
        self.server, self.tag, self.call_id = ("127.0.0.1", port), "", random.random()
        self.sip, self.rtp = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        for each in (self.sip, self.rtp):
            each.bind((host, 0))
            each.setblocking(False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sip.close()
        self.rtp.close()

    def offer(self, formats="0"):
        return OFFER.format(self.rtp.getsockname()[1], formats)

    def send(self, method, number, body="", kind="application/sdp", more=""):
        own = "{}:{}".format(*self.sip.getsockname())
        text = (
            f"{method} sip:200@example SIP/2.0\r\n"
            f"Via: SIP/2.0/UDP {own};branch=z9hG4bK{method}{number}\r\n"
            f"From: <sip:anonymous@anonymous.invalid>;tag=a\r\nTo: <sip:200@example>{self.tag}\r\n{more}"
            f"Call-ID: {self.call_id}\r\nCSeq: {number} {method}\r\nContact: <sip:{own}>\r\n"
            f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        )
        self.sip.sendto(text.encode(), self.server)

    async def next(self):
        """The next request, or final response."""
        while True:
            message = SipMessage.parse(await asyncio.get_running_loop().sock_recv(self.sip, 9000))
            if getattr(message, "status_code", 200) >= 200:
                return message

    async def ask(self, method, number, body="", **options):
        self.send(method, number, body, **options)
        response = await self.next()
        if method == "INVITE" and response.status_code == 200:
            self.tag = f";tag={response.to_addr.tag}"
            self.audio = "127.0.0.1", int(response.text.split("m=audio ")[1].split()[0])
            self.send("ACK", number, "" if body else self.offer())
        return response

    def reply(self, request, status):
        copied = (
            f"{name}: {request.get_header(name)}\r\n" for name in ("Via", "From", "To", "Call-ID", "CSeq")
        )
        self.sip.sendto(
            f"SIP/2.0 {status}\r\n{''.join(copied)}Content-Length: 0\r\n\r\n".encode(), self.server
        )

    def press(self, timestamp, code, ends):
        for end in ends:
            payload = struct.pack("!BBH", code, 0x80 * end, 800)
            self.rtp.sendto(RtpPacket(96, 0, 1, timestamp, 7, payload).serialize(), self.audio)


@pytest.mark.parametrize("codec", [G722, PCMU, PCMA], ids=lambda codec: codec.name)
@in_real_time
async def test_a_turn_is_answered_in_the_callers_first_codec_and_keys_go_back(codec):
    async def on_turn(text, ctx):
        await ctx.call.send_keys("11#")
        return f"You dialled {ctx.call.to_number == '200'}"

    async with sip_server(Agent("Be brief.", on_turn=on_turn)) as (http, port):
        async with by_sip(port, line := Line(), codec, (keys := []).append) as audio:
            line.say(tones.speak("how are you?", RATE))
            await eventually(lambda: heard(line) == "You dialled True")
        journal = await newest_journal(http)
    assert (audio.terms.codec, keys) == (codec, ["1", "1", "#"])
    assert (journal[0]["from_number"], journal[-1]["reason"]) == ("+15550100", "The caller hung up.")
    assert of_type(journal, "turn_ended")[0]["text"] == "how are you?"


@in_real_time
async def test_keys_come_once_by_rtp_without_a_marker_or_by_info_and_junk_changes_nothing():
    async with sip_server() as (http, port):
        with Wire(port) as wire:
            assert "96 telephone-event" in (await wire.ask("INVITE", 1, wire.offer(KEYS_AT_96))).text
            for size in (0, 1, 12, 40, 2000):
                for head in (b"", b"\x80\x00", b"\x9f\x60", b"INVITE sip:a SIP/2.0\r\nVia: \r\n"):
                    wire.rtp.sendto(head + random.Random(size).randbytes(size), wire.audio)
                    wire.sip.sendto(head + random.Random(size).randbytes(size), wire.server)
            wire.press(160, 1, [0, 0, 1, 1, 1])
            wire.press(2000, 1, [1, 1, 1])
            wire.press(160, 1, [1])
            wire.press(4000, 2, [0])
            # Keys by INFO come on another socket, and could overtake these.
            events = f"/calls/{(await http.get('/calls')).json()[0]['id']}/events"
            while len(of_type(journal_in(await http.get(events)), "keys_pressed")) < 3:
                await asyncio.sleep(0.02)
            for number, body in [
                (2, "Signal=3\r\nDuration=160\r\n"),
                (2, "Signal=3\r\n"),
                (3, "Signal= 11\r\n"),
            ]:
                assert (
                    await wire.ask("INFO", number, body, kind="application/dtmf-relay")
                ).status_code == 200
            await asyncio.sleep(0.2)
            assert [(await wire.ask("BYE", 4)).status_code for _ in range(2)] == [200, 200]
        journal = await newest_journal(http)
    assert [event["text"] for event in of_type(journal, "turn_ended")] == ["1123#"]
    assert journal[0]["from_number"] is None


@in_real_time
async def test_a_peer_on_hold_is_asked_whether_it_is_there_and_is_a_lost_line_once_it_is_not(monkeypatch):
    monkeypatch.setattr(leg, "FIRST_AUDIO_SECONDS", 0)
    monkeypatch.setattr(leg, "NO_AUDIO_SECONDS", 0.5)
    monkeypatch.setattr(datagrams, "TRANSACTION_SECONDS", 1)
    async with sip_server() as (http, port):
        with Wire(port) as wire:
            await wire.ask("INVITE", 1, wire.offer() + "a=sendonly\r\n")
            wire.reply(first := await wire.next(), "405 Method Not Allowed")
            assert (first.method, (await wire.next()).method) == ("OPTIONS", "OPTIONS")
            assert (await newest_journal(http))[-1]["reason"] == "The connection was lost."


@in_real_time
async def test_the_greeting_waits_for_late_audio_and_hold_pauses_it():
    async with sip_server(Agent("Be brief.", greeting=STORY)) as (http, port):
        with Wire(port) as wire:
            route = "Record-Route: <sip:first;lr>\r\nRecord-Route: <sip:second;lr>\r\n"
            answer = await wire.ask("INVITE", 1, more=route)  # with no offer, so the answer goes in the ACK
            await asyncio.sleep(3)
            wire.rtp.sendto(RtpPacket(0, 0, 1, 0, 7, b"\xff" * 160).serialize(), wire.audio)
            await asyncio.sleep(1)
            assert "a=recvonly" in (await wire.ask("INVITE", 2, wire.offer() + "a=sendonly\r\n")).text
            await asyncio.sleep(1)
            assert (await wire.ask("INVITE", 3, wire.offer("18"))).status_code == 488
            assert "a=sendrecv" in (await wire.ask("INVITE", 4, wire.offer())).text
            await asyncio.sleep(1.5)
            await http.delete(f"/calls/{(await http.get('/calls')).json()[0]['id']}")
            bye, again = await wire.next(), await wire.next()
        journal = await newest_journal(http)
    assert (
        answer.headers.get("record-route")
        == bye.headers.get("route")
        == ["<sip:first;lr>", "<sip:second;lr>"]
    )
    assert bye.method == "BYE" and bytes(bye) == bytes(again)
    assert [event["away"] for event in of_type(journal, "line")] == [["connecting"], [], ["hold"], []]
    _, up, held, back = (event["at"] for event in of_type(journal, "line"))
    words = [event["at"] for event in of_type(journal, "words_heard")]
    assert up < words[0] < held and back < words[-1] and not any(held < at < back for at in words)


@in_real_time
async def test_a_transfer_that_fails_raises_and_the_call_goes_on():
    failures = []

    async def on_turn(text, ctx):
        try:
            await ctx.call.transfer("300")
        except CallError as error:
            failures.append(str(error))

    async with sip_server(Agent("Be brief.", on_turn=on_turn), allowed_destinations="3??") as (http, port):
        with Wire(port) as wire:
            await wire.ask("INVITE", 1, wire.offer())
            await wire.ask("INFO", 2, "1", kind="application/dtmf")
            wire.reply(refer := await wire.next(), "403 Forbidden")
            await wire.ask("INFO", 3, "2", kind="application/dtmf")
            wire.reply(await wire.next(), "202 Accepted")
            await wire.ask(
                "NOTIFY", 4, "SIP/2.0 486 Busy Here", kind="message/sipfrag", more="Event: refer\r\n"
            )
            await eventually(lambda: len(failures) == 2)
            assert (await wire.ask("BYE", 5)).status_code == 200
        assert (await newest_journal(http))[-1]["reason"] == "The caller hung up."
    assert refer.get_header("refer-to") == "<sip:300@anonymous.invalid>"
    assert "403 Forbidden" in failures[0] and "486 Busy Here" in failures[1]


@in_real_time
async def test_strangers_bad_offers_and_a_full_server_are_refused_and_leave_the_slot_free():
    async with sip_server(max_calls=1) as (_, port):
        for host, body, status in [
            ("127.0.0.2", OFFER.format(9, 0), 403),
            ("127.0.0.1", OFFER.format(9, 18), 488),
            ("127.0.0.1", OFFER.format(9, 0).replace("AVP", "SAVP"), 488),
            ("127.0.0.1", OFFER.format("nine", 0), 400),
            ("127.0.0.1", OFFER.format(9, 0), 200),
            ("127.0.0.1", OFFER.format(9, 0), 503),
        ]:
            with Wire(port, host) as wire:
                assert (await wire.ask("INVITE", 1, body)).status_code == status


@in_real_time
async def test_a_refused_outbound_call_is_repeated_until_answered_acknowledged_and_explained():
    async with sip_server(allowed_destinations="sip:*@127.0.0.1:*") as (http, port):
        with Wire(port) as wire:
            to = f"sip:desk@127.0.0.1:{wire.sip.getsockname()[1]}"
            dialling = asyncio.create_task(http.post("/dial", json={"to": to}))
            invite = await wire.next()
            assert bytes(await wire.next()) == bytes(invite)
            wire.reply(invite, "486 Busy Here")
            assert (await wire.next()).method == "ACK"
        assert ((await dialling).status_code, "486 Busy Here" in (await dialling).text) == (502, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sip_peers": ""}, "needs sip_peers or sip_account"),
        ({"sip_peers": "10.0.0.300"}, "10.0.0.300 is no address"),
        ({"sip_address": "0.0.0.0"}, "Set sip_address"),
        ({"sip_port": None}, "need sip_port"),
    ],
)
@in_real_time
async def test_a_set_up_that_cannot_work_is_named_at_the_start(options, cause):
    with pytest.raises(VoiceServerError, match=cause):
        async with sip_server(**options):
            pass

"""Damaged events on the data channel, by POST and on Twilio's stream, and damaged WebRTC offers."""

import json
from contextlib import suppress

from aiortc.sdp import SessionDescription
from hypothesis import strategies as st

from fuzz.damage import at_size, damaged_json, damaged_text, stretched
from fuzz.in_memory import MemorySocket, ending_of, events_of, hosting, soon
from fuzz.runs import assert_linear, fuzzed
from voice_server import Agent
from voice_server.errors import BadRequest
from voice_server.journal.events import CALLER_HUNG_UP
from voice_server.json_input import MAX_MESSAGE_BYTES
from voice_server.transports.client_inputs import ClientInputs
from voice_server.transports.twilio.stream import Stream
from voice_server.transports.webrtc.calls import _WebCall
from voice_server.transports.webrtc.offer import MAX_OFFER_BYTES, read_offer

EVENTS = st.sampled_from(
    [
        {"type": "text", "text": "My card is 4111 1111 1111 1111.", "number": 1},
        {"type": "keys", "keys": "12#", "number": 2},
        {"type": "hold", "on": True},
        {"type": "approval", "approval": "a", "approved": True},
        {"type": "cancel_task", "task": "a"},
        {"type": "played", "reply": 1, "round_trip_ms": 20, "buffer_ms": 40.5},
        {"type": "page_message", "name": "cart", "data": {"items": [1, "two"]}},
        {"type": "order_shipped", "order": {"id": 7}, "text": "It has left."},
        *({"type": kind} for kind in ("start_turn", "end_turn", "drop_turn", "still_here")),
    ]
)
CARRIERS_EVENTS = st.sampled_from(
    [
        {
            "event": "media",
            "media": {"track": "inbound", "payload": "////" * 50},
        },
        {"event": "mark", "mark": {"name": "3"}},
        {"event": "dtmf", "dtmf": {"track": "inbound_track", "digit": "5"}},
        {"event": "connected", "protocol": "Call"},
    ]
)
OFFER = """v=0
o=- 1 2 IN IP4 127.0.0.1
s=-
t=0 0
a=group:BUNDLE 0 1
m=audio 9 UDP/TLS/RTP/SAVPF 111 0
c=IN IP4 0.0.0.0
a=candidate:1 1 udp 2113937151 127.0.0.1 50000 typ host
a=candidate:2 1 udp 2113937151 1f4712db.local 50001 typ host
a=end-of-candidates
a=ice-ufrag:abcd
a=ice-pwd:abcdefghijklmnopqrstuv
a=fingerprint:sha-256 AA:BB
a=setup:actpass
a=mid:0
a=extmap:1 urn:ietf:params:rtp-hdrext:sdes:mid
a=sendrecv
a=rtcp-mux
a=rtpmap:111 opus/48000/2
a=rtcp-fb:* transport-cc
a=fmtp:111 minptime=10;useinbandfec=1
a=rtpmap:0 PCMU/8000
a=ssrc:1 cname:a
m=application 9 UDP/DTLS/SCTP webrtc-datachannel
a=mid:1
a=sctp-port:5000
a=max-message-size:262144
"""


async def on_message(name, data, ctx):
    ctx.send(name, data)


AGENT = Agent("Be brief.", on_message=on_message)


def has_answered(call, text):
    turns = [event for event in events_of(call, "turn_ended") if text in event.text]
    return turns and any(event.at >= turns[0].at for event in events_of(call, "reply_started"))


@fuzzed(
    20,
    events=st.lists(st.tuples(damaged_json(EVENTS), st.sampled_from(["text", "binary", "POST"])), max_size=8),
)
async def test_an_event_is_taken_or_refused_and_the_call_still_answers(events):
    async with hosting(AGENT) as host:
        (call := await host.call("webrtc")).connect()
        host.attach(call, _WebCall(host, call, None)._talk(channel := MemorySocket(), 0))
        posted = ClientInputs()
        for event, way in events:
            if way == "POST":
                with suppress(BadRequest):
                    call.send(posted.read(event.encode()))
            else:
                await channel.deliver(event if way == "text" else event.encode())
        await channel.deliver({"type": "hold", "on": False}, {"type": "drop_turn"})
        await channel.deliver({"type": "text", "text": "Still there?"})
        await soon(lambda: has_answered(call, "Still there?"))


@fuzzed(15, parts=stretched(EVENTS.map(json.dumps)))
async def test_work_grows_no_faster_than_an_event(parts):
    def post(event):
        with suppress(BadRequest):
            call.send(ClientInputs().read(event))

    async with hosting(AGENT) as host:
        call = await host.call("webrtc")
        assert_linear(post, lambda size: at_size(parts, size), MAX_MESSAGE_BYTES - 200)


@fuzzed(15, messages=st.lists(damaged_json(CARRIERS_EVENTS), max_size=6))
async def test_twilios_stream_goes_on_or_ends_with_its_reason(messages):
    async with hosting() as host:
        call, socket = await host.call("twilio"), MemorySocket()
        host.attach(call, Stream(call, socket, "MZ1", None).run())
        await socket.deliver(*messages, {"event": "dtmf", "dtmf": {"digit": "D"}}, then_wait=0.05)
        if not call.ended:
            assert call._parts.keypad.pressed.endswith("D")
            await socket.deliver({"event": "stop"})
            assert ending_of(call) == CALLER_HUNG_UP
        else:
            assert ending_of(call).startswith("The carrier broke the protocol.")


@fuzzed(150, text=damaged_text(st.just(OFFER)))
def test_an_offer_is_refused_or_passed_on_with_nothing_to_look_up(text):
    with suppress(BadRequest):
        offer = read_offer(text.encode())
        assert read_offer(offer.sdp.encode()) == offer
        candidates = [
            each for media in SessionDescription.parse(offer.sdp).media for each in media.ice_candidates
        ]
        assert len(candidates) <= 100
        assert not any(each.ip.endswith(".local") for each in candidates)


@fuzzed(40, parts=stretched(st.just(OFFER)))
def test_work_grows_no_faster_than_an_offer(parts):
    def read(text):
        with suppress(BadRequest):
            read_offer(text.encode())

    assert_linear(read, lambda size: at_size(parts, size), MAX_OFFER_BYTES - len(OFFER))

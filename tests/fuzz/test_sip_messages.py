"""Damaged SIP, from a peer and from a stranger, beside a live call."""

import asyncio
from contextlib import suppress

from aiosipua import SipMessage, parse_sdp
from aiosipua.sdp import serialize_sdp
from hypothesis import strategies as st
from scenarios import AGENT

from fuzz.damage import at_size, damaged_text, stretched
from fuzz.in_memory import events_of
from fuzz.runs import assert_linear, fuzzed
from fuzz.sip_network import PEER, SDP, STRANGER, request, sip_network
from voice_server import CallError
from voice_server.call.numbers import phone_info
from voice_server.errors import BadRequest
from voice_server.transports.sip.datagrams import TRANSACTION_SECONDS
from voice_server.transports.sip.terms import Descriptions, read_terms

ROUTED = "Record-Route: <sip:127.0.0.2;lr>, <sip:127.0.0.2:5080;lr>\r\nSession-Expires: 90\r\n"
INVITE = request("INVITE", 1, SDP, call="two", tag="")
REQUESTS = st.sampled_from(
    [
        INVITE,
        INVITE.replace(";branch", ";rport=5071;received=127.0.0.2;branch"),
        request("INVITE", 1, call="two", tag="", more=ROUTED),
        request("CANCEL", 1, call="two", tag=""),
        request("OPTIONS", 1, call="three", tag=""),
        request("INVITE", 2, SDP.replace("sendrecv", "sendonly")),
        request("INVITE", 3),
        request("ACK", 3, SDP),
        request("INFO", 4, "Signal=5\r\nDuration=160\r\n", "application/dtmf-relay"),
        request("UPDATE", 5, SDP),
        request("REFER", 6, more="Refer-To: <sip:300@127.0.0.2>\r\n"),
        request("NOTIFY", 7, "SIP/2.0 200 OK\r\n", "message/sipfrag", more="Event: refer\r\n"),
        request("PRACK", 8, more="RAck: 1 1 INVITE\r\n"),
        request("BYE", 9),
    ]
)
RESPONSES = st.sampled_from(
    [
        f"SIP/2.0 {status}\r\nCOPIED\r\nTo: <sip:300@127.0.0.2>;tag=b\r\nContact: <sip:127.0.0.2>\r\n{rest}"
        for status, rest in {
            "200 OK": f"{ROUTED}Content-Type: application/sdp\r\n\r\n{SDP}",
            "180 Ringing": "Require: 100rel\r\nRSeq: 1\r\n\r\n",
            "183 Session Progress": f"Content-Type: application/sdp\r\n\r\n{SDP}",
            "401 Unauthorized": 'WWW-Authenticate: Digest realm="a", nonce="b", qop="auth"\r\n\r\n',
            "486 Busy Here": "\r\n",
        }.items()
    ]
)


async def takes_a_call_and_its_keys(network):
    call = await network.call("last")
    await network.ask(request("INFO", 2, "7", "application/dtmf", call="last"))
    return [event.keys for event in events_of(call, "keys_pressed")] == ["7"]


@fuzzed(
    20,
    messages=st.lists(st.tuples(damaged_text(REQUESTS), st.sampled_from([PEER, PEER, STRANGER])), max_size=6),
)
async def test_replies_go_only_to_the_sender_and_other_calls_go_on(messages):
    async with sip_network() as network:
        bystander = await network.call("bystander")
        await network.call()
        for text, sender in messages:
            before, calls = len(network.sip.sent), len(network.host.calls)
            await network.ask(text, sender)
            for data, (host, port) in network.sip.sent[before:]:
                assert host == sender[0] and 0 < port < 2**16
                assert len(data) < 2 * len(text.encode()) + 1000
            assert sender is PEER or len(network.host.calls) == calls
        assert not bystander.ended
        assert await takes_a_call_and_its_keys(network)
        await network.host.hang_up()
        await asyncio.sleep(TRANSACTION_SECONDS + 1)
        assert not network.dialogs()


@fuzzed(12, responses=st.lists(damaged_text(RESPONSES), min_size=1, max_size=3))
async def test_dialling_ends_in_a_call_or_a_call_error_whatever_the_answers(responses):
    async def locate(place):
        return PEER

    async with sip_network(sip_account="agent@127.0.0.2", sip_password="password") as network:
        network.phone._peers.locate = locate
        dialling = asyncio.create_task(network.phone.dial(AGENT, await dialled(network.host)))
        await asyncio.sleep(0.001)
        for response in responses:
            invite = next(data for data, _ in reversed(network.sip.sent) if data.startswith(b"INVITE"))
            header = SipMessage.parse(invite).get_header
            copied = "\r\n".join(f"{name}: {header(name)}" for name in ("Via", "From", "Call-ID", "CSeq"))
            await network.ask(response.replace("COPIED", copied))
        with suppress(CallError):
            await dialling
        assert {address for _, address in network.sip.sent} == {PEER}
        assert await takes_a_call_and_its_keys(network)


async def dialled(host):
    await host.agent_for(info := phone_info("sip", None, "300", outbound=True))
    return info


@fuzzed(150, text=damaged_text(st.just(SDP)))
def test_an_offer_is_refused_or_answered_in_its_own_terms(text):
    try:
        offer = parse_sdp(text)
    except (ValueError, IndexError):  # the library's, which the user agent answers with 400
        return
    try:
        terms = read_terms(offer)
    except BadRequest:
        return
    answer = parse_sdp(serialize_sdp(Descriptions("127.0.0.1", 5000).answer(offer, terms)))
    ours = read_terms(answer)
    assert (ours.codec, ours.payload_type, ours.key_type) == (terms.codec, terms.payload_type, terms.key_type)
    assert len(answer.media) == len(offer.media)


@fuzzed(12, parts=stretched(REQUESTS))
async def test_work_grows_no_faster_than_a_datagram(parts):
    async with sip_network() as network:
        await network.call()
        numbers = iter(range(100))
        fresh = lambda text: text.replace("z9hG4bK", f"z9hG4bK{next(numbers)}", 1)  # noqa: E731
        assert_linear(lambda text: network.send(fresh(text)), lambda size: at_size(parts, size), 14_000)

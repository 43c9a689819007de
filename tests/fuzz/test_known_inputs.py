"""Inputs that random damage is slow to reach."""

import asyncio
from types import SimpleNamespace

import pytest
from scenarios import virtual

from fuzz.in_memory import MemorySocket, hosting
from fuzz.runs import assert_linear, no_error_logged
from fuzz.sip_network import PEER, SDP, STRANGER, request, sip_network
from voice_server.errors import Unavailable
from voice_server.speaking.speech_text import Segmenter
from voice_server.transports.openai import client_secrets
from voice_server.transports.openai.realtime import RealtimeSession
from voice_server.transports.openai.realtime_config import SessionConfig
from voice_server.transports.openai.realtime_items import LONGEST_TEXT

INVITE = request("INVITE", 1, SDP, tag="")


@pytest.mark.parametrize("sender", [PEER, STRANGER])
@pytest.mark.parametrize(
    "via", [":99999", ":5070;rport=-1", ":5070;received=127.0.0.9", ";received=a.invalid"]
)
@virtual
async def test_a_reply_goes_to_no_other_host_and_to_no_port_out_of_range(sender, via):
    async with sip_network() as network:
        await network.ask(INVITE.replace("UDP 127.0.0.2:5070", f"UDP {sender[0]}{via}"), sender)
        assert not network.sip.sent and not network.host.calls


@virtual
async def test_a_stranger_cannot_replace_the_reply_that_a_peer_gets_again():
    async with sip_network() as network:
        await network.call()
        assert [reply.status_code for reply in await network.ask(INVITE, STRANGER)] == [403]
        assert [reply.status_code for reply in await network.ask(INVITE)] == [200]


@pytest.mark.parametrize(
    ("right", "wrong", "status"),
    [("CSeq: 1", "CSeq: one", 400), ("c=IN IP4 127.0.0.2", "c=IN IP6 ::1%a", 488)],
)
@virtual
async def test_a_malformed_invitation_is_refused_with_its_status(right, wrong, status):
    with no_error_logged():
        async with sip_network() as network:
            assert (await network.ask(INVITE.replace(right, wrong)))[-1].status_code == status


@virtual
async def test_a_key_is_looked_for_among_blank_lines_in_linear_time():
    def send(body):
        network.send(request("INFO", next(numbers), body, "application/dtmf-relay"))

    async with sip_network() as network:
        call, numbers = await network.call(), iter(range(2, 100))
        assert_linear(send, lambda size: "\n" * size + "Duration=1\nSignal=5", 8000)
        assert call._parts.keypad.pressed.startswith("5")


@virtual
async def test_large_sip_messages_count_as_several_towards_the_rate():
    async with sip_network() as network:
        for number in range(600):
            network.send(request("OPTIONS", number, "a" * 15_000, tag=""))
        assert len(network.sip.sent) == 500


@virtual
async def test_client_secrets_have_a_limit_on_their_total_size_until_they_expire(monkeypatch):
    async def claim(*_):
        return True

    def mint():
        store = SimpleNamespace(database=None, project=SimpleNamespace(id="test"))
        return secrets.mint({"session": {"instructions": "a" * 250_000}}, {}, store)

    monkeypatch.setattr(client_secrets, "MOST_MIB", 1)
    monkeypatch.setattr(client_secrets.claims, "claim", claim)
    monkeypatch.setattr(client_secrets, "time", asyncio.get_running_loop())
    secrets = client_secrets.ClientSecrets()
    for _ in range(5):
        await mint()
    with pytest.raises(Unavailable, match="1 MiB"):
        await mint()
    await asyncio.sleep(601)
    assert (await mint())["value"]


@virtual
async def test_a_realtime_item_keeps_no_more_of_a_result_than_the_model_gets():
    items = [
        {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "a" * 200_000},
    ]
    async with hosting() as host:
        call, socket = await host.call("realtime"), MemorySocket()
        session = RealtimeSession(call, SessionConfig(), on_socket=True, from_back_end=True)
        host.attach(call, session.serve(socket))
        await socket.deliver(*({"type": "conversation.item.create", "item": item} for item in items))
    assert len(socket.received[-1]["item"]["output"]) == LONGEST_TEXT


def test_a_broken_link_of_symbols_is_not_spelled_out_at_any_length():
    (clause,) = Segmenter().feed(f"https://{'≥' * 400}\n")
    assert len(clause.spoken) < 2000

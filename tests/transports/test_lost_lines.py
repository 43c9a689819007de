"""Callers who go silent with no goodbye, and clients that stop reading."""

import asyncio
import json
import socket
from types import SimpleNamespace

import psutil
import pytest
from aioice import ice, stun
from bad_lines import SOCKETS, ByLive, ByTwilio, calling
from scenarios import virtual
from servers import eventually, fake_server, in_real_time, newest_journal
from websockets.asyncio.client import connect

from benchmarks.transports.callers import by_openai_webrtc, by_sip, free_udp_port
from voice_server import Agent
from voice_server.journal.events import CALLER_HUNG_UP, CALLER_LEFT, LINE_LOST
from voice_server.server import serving
from voice_server.transports import sockets
from voice_server.transports.sip import leg
from voice_server.transports.sockets import STOPPED_READING, STUCK_SECONDS, NotReading, Outbox
from voice_server.transports.webrtc import connection, liveness
from voice_server.transports.webrtc.channel import ChannelSocket
from voice_server.transports.webrtc.dialler import Line, dial


async def reason_of_end(http):
    return (await newest_journal(http))[-1]["reason"]


def realtime_socket(http, **options):
    return connect(f"ws://{http.base_url.netloc.decode()}/v1/realtime", proxy=None, **options)


@pytest.mark.parametrize("by_openai", [False, True])
@in_real_time
async def test_a_webrtc_caller_who_freezes_is_a_lost_line(by_openai, monkeypatch):
    for name in ("CHECK_EVERY_SECONDS", "ANSWER_SECONDS", "LOST_AFTER_SECONDS"):
        monkeypatch.setattr(liveness, name, 1 if name == "ANSWER_SECONDS" else 0.3)
    outcomes, line = [], Line()

    async def on_end(ended):
        outcomes.append(ended.outcome)

    async with fake_server(Agent("Be brief.", on_end=on_end)) as http:
        url = str(http.base_url).rstrip("/")
        async with by_openai_webrtc(url, line, live=False) if by_openai else dial(url, line=line):
            await eventually(lambda: line.events)
            await line.channel.transport.transport.transport.stop()  # its sockets, so that no goodbye leaves
            assert await reason_of_end(http) == LINE_LOST
            assert await eventually(lambda: outcomes) == ["line_lost"]


@in_real_time
async def test_a_webrtc_line_whose_answers_come_late_is_kept(monkeypatch):
    for module, name in ((liveness, "CHECK_EVERY_SECONDS"), (ice, "CONSENT_INTERVAL")):
        monkeypatch.setattr(module, name, 0.1)
    monkeypatch.setattr(liveness, "LOST_AFTER_SECONDS", 0.5)
    monkeypatch.setattr(ice, "CONSENT_FAILURES", 1)
    send, late = ice.StunProtocol.send_stun, []

    def send_late(protocol, message, address):
        if message.message_class is stun.Class.RESPONSE:
            late.append(message.transaction_id)
        asyncio.get_running_loop().call_later(0.3, send, protocol, message, address)

    async with fake_server() as http, dial(str(http.base_url), line=(line := Line())):
        await eventually(lambda: line.events)
        with monkeypatch.context() as slow:
            slow.setattr(ice.StunProtocol, "send_stun", send_late)
            await eventually(lambda: len(set(late)) >= 6)
        await asyncio.sleep(0.4)
        assert (await http.get("/readyz")).json()["calls"] == 1


@in_real_time
async def test_a_webrtc_caller_who_closes_has_left():
    async with fake_server() as http:
        async with by_openai_webrtc(str(http.base_url).rstrip("/"), line := Line(), live=False):
            await eventually(lambda: line.events)
        assert await reason_of_end(http) in (CALLER_LEFT, CALLER_HUNG_UP)


@pytest.mark.parametrize("way", ["freezes", "breaks", "closes", "closes with no code"])
@in_real_time
async def test_only_a_close_frame_is_a_hang_up(way, monkeypatch):
    monkeypatch.setattr(serving, "PING_SECONDS", 0.2)
    monkeypatch.setattr(serving, "PONG_SECONDS", 0.5 if way == "freezes" else 30)
    async with fake_server() as http:
        link = await realtime_socket(http)
        if way.startswith("closes"):
            await link.close(None if "no code" in way else 1000)
        else:
            link.transport.pause_reading() if way == "freezes" else link.transport.abort()
        assert await reason_of_end(http) == (CALLER_HUNG_UP if way.startswith("closes") else LINE_LOST)
        link.transport.abort()


@in_real_time
async def test_a_client_that_never_reads_loses_its_call_and_its_connection(monkeypatch):
    monkeypatch.setattr(sockets, "STUCK_SECONDS", 0.5)
    monkeypatch.setattr(serving, "DROP_SECONDS", 0.1)
    async with fake_server() as http:
        link = await realtime_socket(http)
        link.transport.pause_reading()
        link.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        own = link.local_address
        tools = [{"type": "function", "name": "a", "description": "long " * 10_000}]
        await link.send(
            json.dumps({"type": "session.update", "session": {"type": "realtime", "tools": tools}})
        )
        for _ in range(300):
            await link.send(json.dumps({"type": "session.update", "session": {"type": "realtime"}}))
        assert await reason_of_end(http) == STOPPED_READING
        await eventually(lambda: own not in [each.raddr for each in psutil.Process().net_connections()])
        link.transport.abort()


@pytest.mark.parametrize("kind", SOCKETS)
@virtual
async def test_a_socket_that_takes_nothing_ends_its_call(kind):
    async with calling(kind) as caller:
        caller.is_reading = False
        await caller.say("hello?")
        await caller._call.wait_for_end(STUCK_SECONDS + 2)
        assert caller.events("call_ended")[0].reason == (LINE_LOST if kind is ByTwilio else STOPPED_READING)


@virtual
async def test_a_carrier_that_goes_silent_is_a_lost_line_and_a_muted_client_is_not():
    async with calling(ByTwilio) as carrier, calling(ByLive) as client:
        carrier.muted = client.muted = True
        await asyncio.sleep(STUCK_SECONDS + 1)
        assert [event.reason for event in carrier.events("call_ended") + client.events("call_ended")] == [
            LINE_LOST
        ]


@virtual
async def test_an_outbox_that_overflows_gives_up_at_once():
    outbox, stuck = Outbox(), SimpleNamespace(send=lambda text: asyncio.Future())
    sending = asyncio.create_task(outbox.send_to(stuck))
    for _ in range(10):
        outbox.put("x" * 2**20)
        await asyncio.sleep(0.01)
    assert isinstance(sending.exception(), NotReading)


@virtual
async def test_a_data_channel_that_never_drains_is_given_up_on():
    channel = SimpleNamespace(on=lambda *_: None, readyState="open", bufferedAmount=2**20)
    with pytest.raises(NotReading):
        await ChannelSocket(channel).send("{}")


@in_real_time
async def test_a_call_whose_data_channel_is_stuck_is_ended(monkeypatch):
    async def send(self, text):
        raise NotReading

    monkeypatch.setattr(connection.ChannelSocket, "send", send)
    async with fake_server() as http, dial(str(http.base_url)):
        assert await reason_of_end(http) == STOPPED_READING


@in_real_time
async def test_a_sip_peer_that_goes_silent_is_a_lost_line(monkeypatch):
    monkeypatch.setattr(leg, "FIRST_AUDIO_SECONDS", 0)
    monkeypatch.setattr(leg, "NO_AUDIO_SECONDS", 0.5)
    port = free_udp_port()
    async with fake_server(sip_port=port, sip_peers="127.0.0.1") as http, by_sip(port, Line()) as audio:
        await asyncio.sleep(0.3)
        audio.send = lambda frame: None
        assert await reason_of_end(http) == LINE_LOST

"""Keys reach the agent once and in order, however they are sent."""

import asyncio
import struct

from aiortc.rtp import RtpPacket
from hypothesis import strategies as st

from fuzz.damage import PLACES, cut_at
from fuzz.in_memory import events_of, hosting, soon
from fuzz.runs import fuzzed
from fuzz.sip_network import PEER, request, sip_network
from voice_server import Agent
from voice_server.call.inputs import PressKeys

CODES = "0123456789*#ABCD"
KEYS = st.sampled_from(CODES)
# Which of a press's packets arrive: its start, an update and its three ends. Any may be lost or repeated.
PACKETS = st.lists(st.integers(0, 4), min_size=1, max_size=6)
INFO_BODIES = st.sampled_from(
    [
        "Signal={key}\r\nDuration=160\r\n",
        "signal= {key}\nduration= 10\n",
        "Duration=5\r\nSignal={code}",
        "{key}",
    ]
)


def key_packet(timestamp, key, index):
    payload = struct.pack("!BBH", CODES.index(key), 10 | 0x80 * (index >= 2), 160 * min(index + 1, 3))
    return RtpPacket(96, index == 0, (timestamp + index) % 2**16, timestamp % 2**32, 7, payload).serialize()


def pressed(call):
    return call._parts.keypad.pressed


@fuzzed(
    12,
    presses=st.lists(st.tuples(KEYS, PACKETS, st.binary(max_size=40)), max_size=50),
    start=st.sampled_from([0, 2**32 - 3000]),
)
async def test_telephone_events_count_once_despite_loss_repeats_stragglers_and_junk(presses, start):
    async with sip_network() as network:
        call, straggler = await network.call(), b""
        for number, (key, arriving, junk) in enumerate(presses):
            packets = [key_packet(start + 800 * number, key, index) for index in arriving]
            audio = b"\x80\x00" + junk
            for data in (packets[0], straggler, audio, b"\xbf\x08" + junk, *packets[1:]):
                network.audio[0].arrive(data, (PEER[0], 4000))
            straggler = packets[-1]
            await asyncio.sleep(0.02)
        assert pressed(call) == "".join(key for key, *_ in presses) and not call.ended


@fuzzed(10, presses=st.lists(st.tuples(KEYS, INFO_BODIES, st.lists(PLACES, max_size=2)), max_size=20))
async def test_keys_by_info_count_once_though_any_earlier_request_is_repeated(presses):
    async with sip_network() as network:
        call, sent = await network.call(), []
        for number, (key, body, repeats) in enumerate(presses, start=2):
            body = body.format(key=key, code=CODES.index(key))
            sent.append(request("INFO", number, body, "application/dtmf-relay"))
            for text in (sent[-1], *(sent[place % len(sent)] for place in repeats)):
                assert [reply.status_code for reply in await network.ask(text)] == [200]
        assert pressed(call) == "".join(key for key, *_ in presses)


@fuzzed(
    10,
    entries=st.lists(st.text("0123456789*", min_size=1, max_size=8), min_size=1, max_size=3),
    places=st.lists(PLACES, max_size=5),
    pause=st.sampled_from([0, 0.02, 0.3]),
)
async def test_prompts_get_the_same_entries_however_the_keys_are_split_and_paced(entries, places, pause):
    async def on_turn(text, ctx):
        for _ in entries:
            collected.append(await ctx.call.collect_digits("Next.", timeout=5))
        return "Thanks."

    collected = []
    async with hosting(Agent("Be brief.", on_turn=on_turn)) as host:
        (call := await host.call("sip")).connect()
        call.send(PressKeys("0#"))
        await soon(lambda: events_of(call, "reply_started"))
        for keys in filter(None, cut_at("#".join([*entries, ""]), places)):
            call.send(PressKeys(keys))
            await asyncio.sleep(pause)
        await soon(lambda: len(collected) == len(entries))
    assert collected == entries

"""Damaged events of the Realtime and Live protocols, in any order."""

import base64

import numpy as np
from hypothesis import strategies as st
from openai_clients import validate

from fuzz.damage import PLACES, cut_at, damaged_json
from fuzz.in_memory import MemorySocket, ending_of, hosting, soon
from fuzz.runs import fuzzed
from voice_server import Agent
from voice_server.audio.codecs import PCM_16K, PCM_24K, PCMA, PCMU, Decoder
from voice_server.audio.frames import CALLER_RATE, silence
from voice_server.transports.openai.live import LiveSession
from voice_server.transports.openai.realtime import RealtimeSession
from voice_server.transports.openai.realtime_config import SessionConfig
from voice_server.transports.openai.wire import audio_in

AUDIO = base64.b64encode(bytes(range(240))).decode()
TOOL = {"type": "function", "name": "look", "description": "Look.", "parameters": {"type": "object"}}
SIDES = {
    "input": {
        "format": {"type": "audio/pcmu"},
        "turn_detection": {"type": "server_vad", "threshold": 0.5, "silence_duration_ms": 200},
    },
    "output": {"format": {"type": "audio/pcm", "rate": 24000}, "voice": {"id": "a"}},
}
ITEMS = [
    {"id": "a", "type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hello."}]},
    {"id": "b", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]},
    {"role": "user", "content": [{"type": "input_audio", "audio": AUDIO}]},
    {"id": "c", "type": "function_call", "call_id": "d", "name": "look", "arguments": '{"at": 1}'},
    {"type": "function_call_output", "call_id": "d", "output": "Seen."},
]
REALTIME_EVENTS = st.sampled_from(
    [
        {"type": "session.update", "event_id": "e", "session": {"type": "realtime", "audio": SIDES}},
        {"type": "session.update", "session": {"audio": {"input": {"turn_detection": None}}}},
        {
            "type": "session.update",
            "session": {"instructions": "Rhyme.", "tools": [TOOL], "tool_choice": "auto"},
        },
        {"type": "input_audio_buffer.append", "audio": AUDIO},
        {"type": "input_audio_buffer.commit"},
        {"type": "input_audio_buffer.clear"},
        *({"type": "conversation.item.create", "item": item} for item in ITEMS),
        {"type": "conversation.item.create", "previous_item_id": "a", "item": ITEMS[1]},
        {"type": "conversation.item.retrieve", "item_id": "a"},
        *({"type": "conversation.item.delete", "item_id": name} for name in "ac"),
        {"type": "conversation.item.truncate", "item_id": "b", "content_index": 0, "audio_end_ms": 0},
        {"type": "response.create"},
        {"type": "response.create", "response": {"output_modalities": ["text"], "metadata": {"a": "b"}}},
        {"type": "response.cancel"},
    ]
)
START = {
    "type": "session.start",
    "session": {
        "model": "live",
        "instructions": "Rhyme.",
        "audio": {"format": {"type": "audio/pcm", "rate": 16000}, "output": {"voice": "marin"}},
        "input": [{"role": "developer", "content": [{"type": "input_text", "text": "Hello."}]}],
        "delegation": {"type": "client"},
        "client": {"data_channel": {"allowed_server_events": [{"type": "error"}]}},
    },
}
LIVE_EVENTS = st.sampled_from(
    [
        {"type": "session.input_audio.append", "audio": AUDIO},
        *({"type": f"session.input_audio.{kind}", "event_id": "e"} for kind in ("mute", "unmute")),
        *(
            {"type": f"session.{kind}.append", "content": "It is 3.", "delegation_id": None}
            for kind in ("commentary", "thinking", "instructions")
        ),
        {"type": "session.update", "session": {"delegation": {"type": "client"}, "triggers": []}},
    ]
)
PAUSES = st.sampled_from([0.001, 0.001, 0.3])
AGENTS = st.sampled_from([Agent("Be brief.", client_instructions=way) for way in ("ignore", "append")])


def serve(host, session):
    host.attach(session.call, session.run())
    host.attach(session.call, session.serve(socket := MemorySocket()))
    return socket


def assert_only_the_client_is_blamed(socket, protocol):
    validate(socket.received, protocol)
    errors = [event["error"] for event in socket.received if event["type"] == "error"]
    assert all(error["type"] == "invalid_request_error" for error in errors)


@fuzzed(25, events=st.lists(st.tuples(damaged_json(REALTIME_EVENTS), PAUSES)), agent=AGENTS)
async def test_a_realtime_session_keeps_to_its_protocol_and_still_responds(events, agent):
    async with hosting(agent) as host:
        call = await host.call("realtime")
        socket = serve(host, RealtimeSession(call, SessionConfig(), on_socket=True, from_back_end=True))
        for event, pause in events:
            await socket.deliver(event, then_wait=pause)
        last = {"output_modalities": ["text"], "tool_choice": "none", "metadata": {"is": "last"}}
        await socket.deliver(
            {"type": "conversation.item.create", "item": ITEMS[0] | {"id": "last"}},
            {"type": "response.create", "response": last},
        )
        done = lambda: [each["response"] for each in socket.received if each["type"] == "response.done"]  # noqa: E731
        await soon(lambda: any(each["metadata"] and each["status"] == "completed" for each in done()[-1:]))
    assert_only_the_client_is_blamed(socket, "realtime")


@fuzzed(15, start=damaged_json(st.just(START)), events=st.lists(damaged_json(LIVE_EVENTS)), agent=AGENTS)
async def test_a_live_session_keeps_to_its_protocol_and_still_closes(start, events, agent):
    async with hosting(agent, pipeline="duplex") as host:
        socket = serve(host, LiveSession(call := await host.call("live"), 3600, from_back_end=True))
        await socket.deliver(start, START, *events, then_wait=0.2)
        assert not ending_of(call)
        await socket.deliver({"type": "session.close"})
        assert socket.received[-1]["reason"] == "close_requested"
    assert_only_the_client_is_blamed(socket, "live")


@fuzzed(30, seed=PLACES, places=st.lists(PLACES), codec=st.sampled_from([PCM_16K, PCM_24K, PCMU, PCMA]))
async def test_audio_is_the_same_at_whichever_bytes_it_is_split(seed, places, codec):
    async def decoded(pieces):
        decoder, encoded = Decoder(codec, CALLER_RATE), (base64.b64encode(each).decode() for each in pieces)
        return np.concatenate(
            [silence(0), *[part for each in encoded async for part in audio_in(each, decoder)]]
        )

    audio = np.random.default_rng(seed).bytes(4800)
    np.testing.assert_allclose(await decoded(cut_at(audio, places)), await decoded([audio]), atol=1e-4)

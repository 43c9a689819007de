"""Audio models for tests: a second copy of this server behind a tap, and a stand-in for Moshi."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import numpy as np
import sphn
import websockets
from openai.types.live import ClientEvent
from openai.types.realtime import RealtimeClientEvent
from pydantic import TypeAdapter
from servers import fake_engines, fake_server

from voice_server import Agent
from voice_server.testing import tones

TYPES = {"/v1/realtime": TypeAdapter(RealtimeClientEvent), "/v1/live/sessions": TypeAdapter(ClientEvent)}
RATE = 24_000


@asynccontextmanager
async def second_server(chat_model):
    """Every event that it is sent is checked against the SDK's types. Set `fault` to refuse or stall."""
    tap = SimpleNamespace(sent=[], received=[], sockets=[], fault=None)
    invalid = []

    async def carry(source, sink, events, types=None):
        with suppress(websockets.ConnectionClosed):
            async for message in source:
                events.append(event := json.loads(message))
                try:
                    types and types.validate_python(event, strict=True)
                except ValueError:
                    invalid.append(event)
                if tap.fault != "stalls":
                    await sink.send(message)
        await sink.close()

    async def join(client):
        tap.sockets.append(client)
        address = f"ws://{http.base_url.netloc.decode()}{client.request.path}"
        async with websockets.connect(address, proxy=None) as server:
            for unknown in ('{"type": "from.the.future"}', "[]", "{", b"\xff"):
                await client.send(unknown)
            types = TYPES[client.request.path.partition("?")[0]]
            await asyncio.gather(carry(client, server, tap.sent, types), carry(server, client, tap.received))

    def screen(connection, request):
        return connection.respond(429, "") if tap.fault == "refuses" else None

    agent = Agent("", client_instructions="replace")
    async with (
        fake_server(agent, fake_engines(chat_model=chat_model)) as http,
        websockets.serve(join, "127.0.0.1", 0, process_request=screen, close_timeout=0.1) as front,
    ):
        tap.url = f"http://127.0.0.1:{front.sockets[0].getsockname()[1]}/v1"
        yield tap
    assert invalid == []


@asynccontextmanager
async def moshi_stand_in(reply):
    """It speaks Moshi's protocol, and says `reply` half a second after any sound."""
    paths = []

    async def converse(socket):
        paths.append(socket.request.path)
        reader, writer = sphn.OpusStreamReader(RATE), sphn.OpusStreamWriter(RATE)
        heard, to_say, quiet = np.zeros(0, np.float32), np.zeros(0, np.float32), None
        await socket.send(b"\0")
        with suppress(websockets.ConnectionClosed):
            async for message in socket:
                heard = np.concatenate([heard, reader.append_bytes(message[1:])])
                while len(heard) >= 1920:
                    step, heard = np.split(heard, [1920])
                    quiet = 0 if np.abs(step).max() > 0.02 else quiet if quiet is None else quiet + 1
                    if quiet == 6:
                        to_say = tones.speak(reply, RATE)
                        await socket.send(b"\2 " + reply.encode())
                    sound, to_say = to_say[:1920], to_say[1920:]
                    await socket.send(b"\1" + writer.append_pcm(np.pad(sound, (0, 1920 - len(sound)))))

    async with websockets.serve(converse, "127.0.0.1", 0, close_timeout=0.1) as server:
        yield SimpleNamespace(url=f"moshi://127.0.0.1:{server.sockets[0].getsockname()[1]}", paths=paths)

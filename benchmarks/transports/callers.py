"""A caller for each transport. Each connects a `Line` to a server for as long as its block lasts."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from typing import Any

import httpx2
from aiortc import RTCDataChannel
from websockets.asyncio.client import connect

from voice_server.audio.codecs import PCM_24K, PCMU, Codec, Decoder, Encoder
from voice_server.hosts import is_loopback
from voice_server.transports.sip.datagrams import Datagrams
from voice_server.transports.sip.rtp_stream import RtpStream
from voice_server.transports.sip.terms import Descriptions, read_terms
from voice_server.transports.sip.user_agent import UserAgent
from voice_server.transports.sockets import from_base64, to_base64
from voice_server.transports.webrtc.candidates import LOOPBACK
from voice_server.transports.webrtc.dialler import RATE, Line, connected

from .carrier import Carrier

KEY = "key-of-the-benchmarks"  # a server with no key takes any
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}


def free_udp_port() -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@asynccontextmanager
async def by_twilio(url: str, line: Line, delay: float = 0.0) -> AsyncIterator[Carrier]:
    carrier = Carrier(url, line, delay=delay)
    async with carrier.stream(await carrier.ticket()):
        yield carrier


@asynccontextmanager
async def by_sip(
    port: int,
    line: Line,
    codec: Codec = PCMU,
    on_key: Callable[[str], None] = print,
    number: str = "+15550100",
) -> AsyncIterator[RtpStream]:
    own = LOOPBACK, free_udp_port()
    await (agent := UserAgent(Datagrams(own, is_loopback), own)).start()
    uac = agent.uac

    async def speak() -> None:
        while True:
            frame = await line.next_frame()
            audio.send(replace(frame, at=frame.at % 10**6))

    with closing(audio := RtpStream(LOOPBACK, LOOPBACK, line.receive, on_key, rate=RATE)):
        offer = Descriptions(LOOPBACK, audio.port).offer()
        offer.media[0].formats.sort(key=lambda number: number != str(codec.payload_type))
        call = uac.send_invite(f"sip:{number}@example", "sip:200@example", (LOOPBACK, port), offer)
        try:
            await call.wait_answered(10)
            assert call.sdp_answer
            audio.agree(read_terms(call.sdp_answer))
            async with _running(speak()):
                yield audio
        finally:
            call.hangup(uac)
            await agent.stop()


@asynccontextmanager
async def by_socket(url: str, line: Line, *, live: bool) -> AsyncIterator[None]:
    encoder, decoder = Encoder(PCM_24K), Decoder(PCM_24K, RATE)
    append = "session.input_audio.append" if live else "input_audio_buffer.append"

    async def speak() -> None:
        while True:
            audio = to_base64(encoder.encode((await line.next_frame()).samples))
            await link.send(json.dumps({"type": append, "audio": audio}))

    async def listen() -> None:
        async for text in link:
            if (event := json.loads(text))["type"].endswith("output_audio.delta"):
                line.receive(decoder.decode(from_base64(event["delta"]))[0])

    address = f"ws{url[4:]}/v1/{'live/sessions' if live else 'realtime'}"
    async with connect(address, additional_headers=AUTHORIZATION, proxy=None) as link:
        if live:
            await link.send(json.dumps({"type": "session.start", "session": {"model": "any"}}))
        async with _running(speak()), _running(listen()):
            yield


@asynccontextmanager
async def by_openai_webrtc(url: str, line: Line, *, live: bool) -> AsyncIterator[RTCDataChannel]:
    async def exchange(offer: str) -> str:
        async with httpx2.AsyncClient(base_url=f"{url}/v1", headers=AUTHORIZATION, trust_env=False) as http:
            if not live:
                sdp = {"Content-Type": "application/sdp"}
                return (await http.post("realtime/calls", content=offer, headers=sdp)).text
            request = {"session": {"model": "any"}, "transport": {"type": "webrtc", "sdp": offer}}
            return str((await http.post("live/sessions", json=request)).json()["transport"]["sdp"])

    async with connected(line, exchange, LOOPBACK) as channel:
        yield channel


@asynccontextmanager
async def _running(job: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(job)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

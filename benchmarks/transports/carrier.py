"""A stand-in for Twilio, from its documentation: it signs, buffers, delays, and returns marks on `clear`."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any
from xml.etree import ElementTree

import httpx2
from twilio.request_validator import RequestValidator
from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection, connect

from voice_server.audio.codecs import PCMU, Decoder, Encoder
from voice_server.transports.sockets import from_base64, to_base64
from voice_server.transports.webrtc.dialler import RATE, Line

TOKEN, PUBLIC_URL, ACCOUNT = "a made-up token", "https://phone.example", "AC1"
FIELDS = {
    "AccountSid": ACCOUNT,
    "CallSid": "CA1",
    "From": "+15550100",
    "To": "+15550199",
    "Direction": "inbound",
}


class Carrier:
    """Twilio's side of one call. `url` is the server's real address, and its messages arrive `delay` late."""

    def __init__(self, url: str, line: Line, *, delay: float = 0.0) -> None:
        self.received: list[dict[str, Any]] = []
        self.playing = asyncio.Event()  # clear it, and audio piles up
        self.closed = asyncio.Event()
        self.playing.set()
        self._url, self._line, self._delay = url.rstrip("/"), line, delay
        self._buffer: deque[dict[str, Any]] = deque()
        self._outgoing: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._arrived = asyncio.Event()
        self._stream_path = "/twilio/stream"  # until the TwiML gives one, which may name a worker

    async def post(self, public_url: str, fields: dict[str, str], token: str = TOKEN) -> httpx2.Response:
        headers = {"X-Twilio-Signature": RequestValidator(token).compute_signature(public_url, fields)}
        async with httpx2.AsyncClient(trust_env=False) as http:
            return await http.post(public_url.replace(PUBLIC_URL, self._url), data=fields, headers=headers)

    async def ticket(self, webhook: str = f"{PUBLIC_URL}/twilio/voice", **fields: str) -> dict[str, str]:
        twiml = ElementTree.fromstring((await self.post(webhook, FIELDS | fields)).raise_for_status().text)
        for stream in twiml.iterfind("Connect/Stream"):
            self._stream_path = stream.attrib["url"].removeprefix(f"ws{PUBLIC_URL[4:]}")
        return {
            each.attrib["name"]: each.attrib["value"] for each in twiml.iterfind("Connect/Stream/Parameter")
        }

    @asynccontextmanager
    async def stream(
        self, parameters: dict[str, str], token: str = TOKEN, call_sid: str = "CA1"
    ) -> AsyncIterator[ClientConnection]:
        path, validator = self._stream_path, RequestValidator(token)
        headers = {"X-Twilio-Signature": validator.compute_signature(f"ws{PUBLIC_URL[4:]}{path}", {})}
        async with connect(
            re.sub("^http", "ws", self._url) + path, additional_headers=headers, proxy=None
        ) as socket:
            await socket.send(json.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"}))
            start = {"streamSid": "MZ1", "accountSid": ACCOUNT, "callSid": call_sid, "tracks": ["inbound"]}
            self.send("start", start=start | {"customParameters": parameters})
            jobs = (self._write(socket), self._read(socket), self._speak(), self._play())
            tasks = [*map(asyncio.create_task, jobs)]
            try:
                yield socket
            finally:
                for task in tasks:
                    task.cancel()

    def send(self, event: str, **fields: object) -> None:
        self._outgoing.put_nowait({"event": event, "streamSid": "MZ1", **fields})

    async def _write(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):
            for number in count(1):
                await socket.send(json.dumps(await self._outgoing.get() | {"sequenceNumber": str(number)}))

    async def _read(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):
            async for text in socket:
                self.received.append(message := json.loads(text))
                asyncio.get_running_loop().call_later(self._delay, self._take, message)
        self.closed.set()
        self._buffer.clear()

    def _take(self, message: dict[str, Any]) -> None:
        if message["event"] != "clear":
            self._buffer.append(message)
            self._arrived.set()
        while message["event"] == "clear" and self._buffer:
            if mark := self._buffer.popleft().get("mark"):
                self.send("mark", mark=mark)

    async def _speak(self) -> None:
        encoder = Encoder(PCMU)
        for chunk in count(1):
            payload = to_base64(encoder.encode((await self._line.next_frame()).samples))
            media = {
                "track": "inbound",
                "chunk": str(chunk),
                "timestamp": str(20 * chunk),
                "payload": payload,
            }
            self.send("media", media=media)

    async def _play(self) -> None:
        decoder, clock, until = Decoder(PCMU, RATE), asyncio.get_running_loop().time, 0.0
        while await self.playing.wait():
            if not self._buffer:
                self._arrived.clear()
                await self._arrived.wait()
            elif mark := (message := self._buffer.popleft()).get("mark"):
                self.send("mark", mark=mark)
            else:
                self._line.receive(audio := decoder.decode(from_base64(message["media"]["payload"]))[0])
                until = max(until, clock() - 0.01) + len(audio) / RATE
                await asyncio.sleep(until - clock())

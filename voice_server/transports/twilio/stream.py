"""Joins one media stream to one call. Twilio buffers, so its marks tell what has really been played."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from voice_server.audio.codecs import PCMU, Decoder, Encoder
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, FRAME_SECONDS, Frame
from voice_server.audio.key_tones import GAP_SECONDS, key_tones
from voice_server.call.call import Call
from voice_server.call.inputs import KEYS, ConfirmPlayed, HangUp, PlayAudio, PressKeys
from voice_server.errors import BadRequest
from voice_server.journal.events import CALLER_HUNG_UP, LINE_LOST, TRANSFERRED
from voice_server.json_input import parse_object
from voice_server.token_bucket import TokenBucket
from voice_server.transports.call_host import run_until_end
from voice_server.transports.pacer import AudioPacer
from voice_server.transports.sockets import (
    STUCK_SECONDS,
    LineLost,
    NotReading,
    Outbox,
    Socket,
    from_base64,
    to_base64,
)

STALL_SECONDS = 6  # that audio is waited for in mid-speech: this stream never stops of its own accord
KEPT_QUIET_FRAMES = round(GAP_SECONDS / FRAME_SECONDS)  # or a backlog would join the keys "55" into one


class Stream:
    """Carries a call's audio, keys and marks over Twilio's WebSocket, and is the call's signalling."""

    def __init__(
        self, call: Call, socket: Socket, stream_sid: str, redirect: Callable[[str], Awaitable[None]]
    ) -> None:
        self._call, self._socket, self._sid, self._redirect = call, socket, stream_sid, redirect
        self._outbox, self._pacer = Outbox(), AudioPacer(call, STALL_SECONDS)
        self._decoder = Decoder(PCMU, CALLER_RATE)
        self._frames: asyncio.Queue[Frame] = asyncio.Queue()
        self._marks: dict[str, tuple[int, int]] = {}  # by name: a reply, and a position in it
        self._ending = CALLER_HUNG_UP

    async def run(self) -> None:
        with self._call.audio_out() as self._frames:
            self._call.connect(PCMU.delay_ms, self, self._clear)
            hearing = self._pacer.run(self._call.push_audio)
            await run_until_end(self._call, self._read(), self._speak(), hearing, self._write())

    async def send_keys(self, keys: str) -> None:
        """Play the keys as DTMF tones, since a media stream has no message for sending them."""
        self._call.send(PlayAudio(tones := key_tones(keys)))
        await asyncio.sleep(len(tones) / AGENT_RATE)

    async def transfer(self, destination: str) -> None:
        self._ending = TRANSFERRED  # the stream may stop before the request returns
        try:
            await self._redirect(destination)
        except BaseException:
            self._ending = CALLER_HUNG_UP
            raise

    async def _read(self) -> None:
        allowance = TokenBucket(500, 5000)
        try:
            while (message := await self._next_message()) is not None:
                if not allowance.spend():
                    raise BadRequest("It sent too many messages.")
                if (event := parse_object(message, "message")).get("event") == "stop":
                    break
                self._take(event)
                await asyncio.sleep(0)  # so that a burst of messages does not hold the loop
        except BadRequest as error:
            self._call.send(HangUp(f"The carrier broke the protocol. {error}"))
        except (LineLost, TimeoutError):
            self._call.send(HangUp(TRANSFERRED if self._ending == TRANSFERRED else LINE_LOST))
        self._call.send(HangUp(self._ending))

    async def _next_message(self) -> str | bytes | None:
        async with asyncio.timeout(STUCK_SECONDS):  # the carrier sends silence too
            return await self._socket.receive()

    async def _write(self) -> None:
        try:
            await self._outbox.send_to(self._socket)
        except NotReading:
            self._call.send(HangUp(LINE_LOST))

    def _take(self, event: dict[str, Any]) -> None:
        match event:
            case {"event": "media", "media": {"payload": str(payload)} as media}:
                if media.get("track", "inbound") == "inbound":
                    self._pacer.add(self._decoder.decode(from_base64(payload))[0])
            case {"event": "mark", "mark": {"name": str(name)}}:
                if played := self._marks.pop(name, None):
                    self._call.send(ConfirmPlayed(*played))
            case {"event": "dtmf", "dtmf": {"digit": str(key)}} if KEYS.fullmatch(key):
                self._call.send(PressKeys(key))
            case {"event": "media" | "mark" as kind}:
                raise BadRequest(f"A {kind} message is malformed.")

    async def _speak(self) -> None:
        """Send the agent's audio and marks. Skip long silences, so that Twilio's backlog drains in them."""
        encoder, quiet_frames = Encoder(PCMU), KEPT_QUIET_FRAMES
        for name in map(str, count()):
            payload = encoder.encode((frame := await self._frames.get()).samples)
            quiet_frames = 0 if frame.reply is not None or frame.samples.any() else quiet_frames + 1
            if quiet_frames <= KEPT_QUIET_FRAMES:
                self._send("media", media={"payload": to_base64(payload)})
            if frame.reply is not None and frame.mark is not None:
                self._marks[name] = frame.reply, frame.mark
                self._send("mark", mark={"name": name})

    def _clear(self) -> None:
        self._marks.clear()  # they come back all the same, for audio that was thrown away
        while not self._frames.empty():
            self._frames.get_nowait()
        self._send("clear")

    def _send(self, event: str, **fields: object) -> None:
        self._outbox.put(json.dumps({"event": event, "streamSid": self._sid, **fields}))

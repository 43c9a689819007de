"""Callers on the virtual clock whose audio goes through a transport's own code, on a line that can stall."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import partial
from itertools import count

import numpy as np
from aiortc.rtp import RtpPacket
from scenarios import AGENT

from voice_server.audio.codecs import PCM_24K, PCMU, Encoder
from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, FRAME_SECONDS, silence
from voice_server.call_info import CallInfo
from voice_server.testing.caller import FRAME, Caller, connected
from voice_server.testing.simulation import simulated_server
from voice_server.transports.openai.live import LiveSession
from voice_server.transports.openai.realtime import RealtimeSession
from voice_server.transports.openai.realtime_config import SessionConfig
from voice_server.transports.rtp import RtpReceiver
from voice_server.transports.sockets import to_base64
from voice_server.transports.twilio.stream import Stream


class OnABadLine(Caller):
    """While the line `is_stalled`, what they send piles up. With `burst`, it moves only that often."""

    codec, is_stalled, burst = PCMU, False, 0.0

    def __init__(self, call):
        super().__init__(call)
        self._in_transit = []

    async def stall(self, seconds):
        self.is_stalled = True
        await asyncio.sleep(seconds)
        self.is_stalled = False

    async def _speak(self):
        encoder, converter = Encoder(self.codec), Converter(AGENT_RATE)
        audio, began = silence(100), self.now
        for number in count(1):
            samples, self._to_say = self._to_say[:FRAME], self._to_say[FRAME:]
            await asyncio.sleep(began + number * FRAME_SECONDS - self.now)
            more = converter.convert(np.pad(samples, (0, FRAME - len(samples))), CALLER_RATE)
            frame, audio = np.split(np.concatenate([audio, more]), [480])
            if not self.muted:
                self._in_transit.append(partial(self._arrive, number, encoder.encode(frame)))
            if not self.is_stalled and not number % max(round(self.burst / FRAME_SECONDS), 1):
                while self._in_transit:
                    self._in_transit.pop(0)()


class ByRtp(OnABadLine):
    def __init__(self, call):
        super().__init__(call)
        self._receiver, self._sequence = RtpReceiver(PCMU, CALLER_RATE, call.push_audio), count()

    def _arrive(self, number, payload):
        self._receiver.add(RtpPacket(0, 0, next(self._sequence), 160 * number, payload=payload))


class BySocket(OnABadLine):
    """It is also the server's end of the socket. `got` is what the server has sent on it."""

    is_reading = True

    def __init__(self, call):
        super().__init__(call)
        self.got, self._unread = [], asyncio.Queue()

    def tell(self, event):
        self._unread.put_nowait(json.dumps(event))

    async def receive(self):
        return await self._unread.get()

    async def send(self, text):
        if not self.is_reading:
            await asyncio.Future()
        self.got.append(json.loads(text))


class ByTwilio(BySocket):
    async def _listen(self):
        await Stream(self._call, self, "MZ1", None).run()

    async def send(self, text):
        await super().send(text)
        if self.got[-1]["event"] == "mark":
            self._in_transit.append(partial(self.tell, self.got[-1]))

    def _arrive(self, number, payload):
        self.tell({"event": "media", "media": {"payload": to_base64(payload)}})


class ByRealtime(BySocket):
    codec = PCM_24K

    async def _listen(self):
        session = RealtimeSession(self._call, SessionConfig(), on_socket=True, from_back_end=True)
        await asyncio.gather(session.run(), session.serve(self))

    def _arrive(self, number, payload):
        self.tell({"type": "input_audio_buffer.append", "audio": to_base64(payload)})


class ByLive(BySocket):
    codec = PCM_24K

    async def _listen(self):
        session = LiveSession(self._call, 3600, from_back_end=True)
        self.tell({"type": "session.start", "session": {"model": "any"}})
        await asyncio.gather(session.run(), session.serve(self))

    def _arrive(self, number, payload):
        self.tell({"type": "session.input_audio.append", "audio": to_base64(payload)})


SOCKETS = [ByTwilio, ByRealtime, ByLive]


@asynccontextmanager
async def calling(kind, agent=AGENT, **options):
    async with (
        simulated_server(agent, **options) as new_call,
        connected(await new_call(CallInfo()), kind) as caller,
    ):
        await asyncio.sleep(0.5)
        yield caller

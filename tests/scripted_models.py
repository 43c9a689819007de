"""Audio models and a Realtime client on sockets in memory, so that they run on the virtual clock."""

import asyncio
import base64
import json
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from voice_server.audio.frames import to_pcm16
from voice_server.testing import tones

RATE = 24_000


def encoded(samples):
    return base64.b64encode(to_pcm16(samples).tobytes()).decode()


class ScriptedModel:
    """The socket of an audio model that says `replies` in order. `received` has all but the audio."""

    def __init__(self, *replies):
        self.replies, self.received = list(replies), []
        self._out, self._jobs = asyncio.Queue(), set()
        self.transport = SimpleNamespace(close=lambda: [job.cancel() for job in self._jobs])

    @contextmanager
    def connected(self):
        async def connect(*_, **__):
            return self

        with patch("voice_server.pipelines.audio_models.connection.connect", connect):
            yield

    def __aiter__(self):
        return self

    async def __anext__(self):
        return json.dumps(await self._out.get())

    def emit(self, kind, **fields):
        self._out.put_nowait({"type": kind, **fields})

    async def send(self, message):
        if not (event := json.loads(message))["type"].endswith(("audio.append", "buffer.append")):
            self.received.append(event)
        self.take(event)


class ScriptedRealtime(ScriptedModel):
    """A reply is text, or the name and arguments of a tool. One that is cancelled is given again."""

    def take(self, event):
        if event["type"] == "session.update":
            self.emit("session.updated")
        elif event["type"] == "response.create":
            self._jobs.add(asyncio.create_task(self._respond(event["response"]["metadata"])))

    async def _respond(self, metadata):
        name, reply = f"response{len(self._jobs)}", self.replies.pop(0)
        self.emit("response.created", response={"id": name, "metadata": metadata})
        await asyncio.sleep(0.205)
        if isinstance(reply, str):
            self.emit("response.output_item.added", response_id=name, item={"type": "message", "id": name})
            for word in reply.split():
                self.emit(
                    "response.output_audio.delta", response_id=name, delta=encoded(tones.speak(word, RATE))
                )
                self.emit("response.output_audio_transcript.delta", response_id=name, delta=f" {word}")
        else:
            call = {"call_id": "call", "name": reply.name, "arguments": reply.arguments}
            self.emit("response.function_call_arguments.done", response_id=name, **call)
        self.emit("response.done", response={"id": name, "status": "completed"})


class ScriptedLive(ScriptedModel):
    """It speaks a second after any sound, and delegates first where its reply opens with "One moment"."""

    _to_say, _quiet = np.zeros(0, np.float32), None

    def take(self, event):
        if event["type"] == "session.start":
            self.emit("session.started")
        elif event["type"] == "session.commentary.append":
            self._say(event["content"])
        elif event["type"] == "session.input_audio.append":
            heard = np.frombuffer(base64.b64decode(event["audio"]), np.int16)
            self._quiet = 0 if np.any(heard > 500) else None if self._quiet is None else self._quiet + 1
            if self._quiet == 50:
                if self.replies[0].startswith("One moment"):
                    self.emit("session.delegation.created", delegation={"id": "work"})
                self._say(self.replies.pop(0))
            sound, self._to_say = self._to_say[: len(heard)], self._to_say[len(heard) :]
            self.emit(
                "session.output_audio.delta", delta=encoded(np.pad(sound, (0, len(heard) - len(sound))))
            )

    def _say(self, text):
        self._to_say = tones.speak(text, RATE)
        self.emit("session.output_transcript.delta", delta=text)


class RealtimeClient:
    """The server's end of a client's socket. `received` has all but the audio."""

    def __init__(self):
        self.received, self._in = [], asyncio.Queue()

    def emit(self, kind, **fields):
        self._in.put_nowait(json.dumps({"type": kind, **fields}))

    def say(self, text):
        audio = np.concatenate([tones.speak(text, RATE), np.zeros(RATE // 2, np.float32)])
        self.emit("input_audio_buffer.append", audio=encoded(audio))

    def last(self, kind):
        return next(event for event in reversed(self.received) if event["type"] == kind)

    async def receive(self):
        return await self._in.get()

    async def send(self, text):
        if (event := json.loads(text))["type"] != "response.output_audio.delta":
            self.received.append(event)

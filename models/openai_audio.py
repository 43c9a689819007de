"""OpenAI-compatible endpoints for transcription and for speech."""

import io
import wave
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples, silence, to_pcm16
from voice_server.audio.pcm import PcmReader
from voice_server.engines.protocols import Recogniser, Recognition, Speech, Synthesiser, Words
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import EngineError
from voice_server.settings import Settings

from .openai_chat import Endpoint
from .trimming import silent_lead

SHORTEST_FILE = CALLER_RATE // 5  # a shorter one is refused


class OpenAIRecogniser(Endpoint, Recogniser):
    """A recogniser that uploads each turn as a WAV file."""

    cheap_partials = False  # each is a request with the whole turn in it

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        if not settings.recogniser_url:
            raise EngineError("The openai recogniser needs recogniser_url.")
        super().__init__(settings.recogniser_url, settings.recogniser_api_key)
        self._request = {"model": settings.given("recogniser_model") or "gpt-transcribe"}
        self._request |= settings.engine_options.get("transcription", {})

    def open(self, language: str, expected: Sequence[str] = (), hint: str = "") -> Recognition:
        return _Upload(self, self._request | {"language": language} | ({"prompt": hint} if hint else {}))


class _Upload(Recognition):
    def __init__(self, endpoint: Endpoint, request: dict[str, Any]) -> None:
        self._endpoint, self._request, self._pieces = endpoint, request, [silence(0)]

    def feed(self, samples: Samples) -> None:
        self._pieces.append(samples)

    async def flush(self) -> Words:
        if len(audio := np.concatenate(self._pieces)) < SHORTEST_FILE:
            return Words("")
        with wave.open(file := io.BytesIO(), "wb") as wav:
            wav.setparams((1, 2, CALLER_RATE, 0, "NONE", ""))
            wav.writeframes(to_pcm16(audio).tobytes())
        create = self._endpoint.client.audio.transcriptions.create
        return Words(
            (await create(file=("turn.wav", file.getvalue(), "audio/wav"), **self._request)).text.strip()
        )

    partial = flush


class OpenAISynthesiser(Endpoint, Synthesiser):
    """A synthesiser that streams raw PCM from a speech endpoint."""

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        if not (settings.synthesiser_url and settings.synthesiser_model):
            raise EngineError("The openai synthesiser needs synthesiser_url and synthesiser_model.")
        super().__init__(settings.synthesiser_url, settings.synthesiser_api_key)
        self._settings, self._options = settings, dict(settings.engine_options.get("speech", {}))
        self._rate = int(self._options.pop("rate", 24_000))  # the audio has no header to say

    async def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        if not any(map(str.isalnum, text)):
            return
        if voice == self._settings.voice:
            voice = self._settings.given("voice") or "alloy"
        pcm, begun = PcmReader(), False
        async with self.client.audio.speech.with_streaming_response.create(
            model=str(self._settings.synthesiser_model),
            voice=voice,
            input=text,
            response_format="pcm",
            extra_body=self._options,
        ) as response:
            async for piece in response.iter_bytes():
                audio = pcm.read(piece)
                if len(audio := audio if begun else audio[silent_lead(audio, self._rate) :]):
                    begun = True
                    yield Speech(audio, self._rate)

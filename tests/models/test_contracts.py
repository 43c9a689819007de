"""Every engine that needs no torch keeps the contract that plug-ins are given."""

import asyncio
import json
import threading
from contextlib import contextmanager
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from sys import prefix
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from endpoints import api_of, delta, listening
from speech import VOICE, spoken, transcribed, unstarted, words
from websockets.sync.server import serve

from voice_server.audio.convert import Converter
from voice_server.audio.frames import to_pcm16
from voice_server.engines.plugins import installed
from voice_server.engines.protocols import Speech
from voice_server.errors import EngineError
from voice_server.testing import FakeSynthesiser, check_engine, contracts

WITH_TORCH = {("synthesiser", "coqui"), ("detector", "silero-torch")}
ENGINES = sorted({(kind, name) for kind in contracts.CHECKS for name in installed(kind)} - WITH_TORCH)


def heard_in(pcm):
    audio = np.frombuffer(pcm, np.int16) / np.float32(32768)
    return transcribed(audio) if audio.any() else ""


@contextmanager
def audio_endpoint():
    """Whisper and Piper behind OpenAI's routes. Speech comes in pieces that end in mid-sample."""

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if self.path == "/v1/audio/speech":
                pcm = to_pcm16(spoken(json.loads(body)["input"], 24_000)).tobytes() + b"\x7f"
                for piece in (pcm[:1], pcm[1:334], pcm[334:1335], pcm[1335:]):
                    self.wfile.write(piece)
                    threading.Event().wait(0.01)
            else:
                form = message_from_bytes(
                    f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode() + body
                )
                (wav,) = [part.get_payload(decode=True) for part in form.walk() if part.get_filename()]
                self.wfile.write(json.dumps({"text": heard_in(wav[44:])}).encode())

    with api_of(Handler) as url:
        yield url


@contextmanager
def deepgram_stand_in():
    def listen(socket):
        query, audio, start = dict(parse_qsl(urlsplit(socket.request.path).query)), b"", 0.0
        assert (query["encoding"], query["sample_rate"], query["language"]) == ("linear16", "16000", "en")
        socket.send('{"type": "SpeechStarted", "channel": [0]}')
        for message in socket:
            final = isinstance(message, str) and json.loads(message)["type"] == "Finalize"
            audio += message if isinstance(message, bytes) else b""
            best = {"transcript": heard_in(audio) if final else "", "confidence": 0.9}
            result = {
                "type": "Results",
                "channel": {"alternatives": [best]},
                "is_final": final,
                "from_finalize": final,
            }
            socket.send(json.dumps(result | {"start": start, "duration": len(audio) / 32000}))
            start, audio = (start + len(audio) / 32000, b"") if final else (start, audio)

    def screen(connection, request):
        return None if request.headers["Authorization"] == "Token its-key" else connection.respond(401, "")

    with serve(listen, "127.0.0.1", 0, process_request=screen) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}/v1"


def weather(body):
    call = {"index": 0, "id": "1", "function": {"name": "weather", "arguments": '{"city": "Paris"}'}}
    return 200, [delta(tool_calls=[call]) if "tools" in body else delta(content='{"city": "Paris"}')]


@pytest.fixture(scope="module")
def settings():
    transcribed(spoken("Load both here."))
    with listening(weather) as (chat, _), audio_endpoint() as audio, deepgram_stand_in() as deepgram:
        endpoints = {"llm_url": chat, "reasoner_url": chat, "recogniser_url": audio, "synthesiser_url": audio}
        yield {
            "openai": endpoints | {"synthesiser_model": "any"},
            "deepgram": {"recogniser_url": deepgram, "recogniser_api_key": "its-key"},
            "kokoro": {"voice": str(Path(prefix, "test-data/af_heart.bin"))},
            "smart-turn": {"turn_detector_model": Path(prefix, "test-data/smart-turn.onnx")},
        }


@pytest.mark.parametrize(
    ("kind", "name"),
    [pytest.param(*each, marks=[pytest.mark.slow] * (each == ("reasoner", "llama"))) for each in ENGINES],
)
def test_the_contract(kind, name, settings):
    check_engine(kind, name, **settings.get(name, {}))


def test_an_engine_that_breaks_it_is_told_how(monkeypatch):
    class Integers(FakeSynthesiser):
        async def speak(self, text, voice):
            yield Speech(np.zeros(10, np.int16), 8000)

    monkeypatch.setattr(contracts, "load_plugin", lambda kind, name: lambda settings, scheduler: Integers())
    with pytest.raises(AssertionError, match="float32"):
        check_engine("Synthesiser", "mine")


def said_by(name, settings, *texts):
    async def speak(engine):
        await engine.start()
        clips = [
            np.concatenate([chunk.samples async for chunk in engine.speak(text, VOICE)]) for text in texts
        ]
        await engine.aclose()
        return clips

    return asyncio.run(speak(unstarted("synthesiser", name, **settings[name])))


def test_streamed_speech_is_put_together_exactly_and_no_byte_enters_the_next(settings):
    whole = to_pcm16(spoken("Good morning.", 24_000)) / np.float32(32768)
    for clip in said_by("openai", settings, "Good morning.", "Good morning."):
        assert len(clip) > len(whole) - 1000 and np.array_equal(clip, whole[-len(clip) :])


def test_kokoro_is_understood_and_cuts_a_thousand_characters_between_words(settings):
    kokoro = unstarted("synthesiser", "kokoro", **settings["kokoro"])
    kokoro._load()
    pieces, (one,) = (
        list(kokoro._pieces("the harbour lights " * 53, "af_heart")),
        kokoro._pieces("harbour", "af_heart"),
    )
    assert len(pieces) > 1 and max(map(len, pieces)) < 510
    assert sum(piece[at : at + len(one)] == one for piece in pieces for at in range(len(piece))) == 53
    sound = kokoro._sound(
        next(kokoro._pieces("The train leaves early.", "af_heart")), settings["kokoro"]["voice"]
    )
    assert "train leaves" in words(transcribed(Converter(16_000).convert(sound, 24_000)))


def test_deepgram_names_a_refusal(settings):
    async def recognise(deepgram):
        (turn := deepgram.open("en")).feed(np.ones(1600, np.float32))
        await turn.flush()

    with pytest.raises(EngineError, match="401"):
        asyncio.run(
            recognise(
                unstarted("recogniser", "deepgram", **settings["deepgram"] | {"recogniser_api_key": "x"})
            )
        )

"""Real engines, and speech for them that needs no recordings."""

import asyncio
import functools
import json
import re
from pathlib import Path

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.files import read_audio
from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

CORPUS = Path(__file__).parents[2] / "shared/corpus"
VOICE = Settings().voice


def unstarted(kind, name, **settings):
    engine = load_plugin(kind, name)(Settings(**settings), Scheduler())
    for files in engine.files():
        files.fetch()
    return engine


@functools.cache
def engine(kind, name):
    """Started once; for engines that do not belong to one event loop."""
    no_chance = {"piper": {"noise_scale": 0, "noise_w_scale": 0}}  # the same samples on every run
    made = unstarted(kind, name, engine_options=no_chance)
    asyncio.run(made.start())
    made.start = lambda: asyncio.sleep(0)
    return made


@functools.cache
def spoken(text, rate=16000):
    piper, converter = engine("synthesiser", "piper"), Converter(rate)

    async def pieces():
        return [converter.convert(chunk.samples, chunk.rate) async for chunk in piper.speak(text, VOICE)]

    audio = np.concatenate([*asyncio.run(pieces()), converter.flush()])
    return audio * np.float32(0.05 / np.std(audio))


def room(seconds, level=0.0003, seed=0):
    return np.random.default_rng(seed).normal(0, level, round(seconds * 16000)).astype(np.float32)


def words(text):
    return " ".join(re.findall(r"[a-z0-9']+", text.lower()))


def transcribed(audio, name="whisper", partial_every=None, expected=()):
    async def listen(recognition):
        for start in range(0, len(audio), step := partial_every or len(audio)):
            recognition.feed(audio[start : start + step])
            if start + step < len(audio):
                await recognition.partial()
        return (await recognition.flush()).text

    return asyncio.run(listen(engine("recogniser", name).open("en", expected)))


def corpus_clips(kind):
    """Each one's text and audio, or none where there is no corpus."""
    manifest = CORPUS / "manifest.jsonl"
    entries = map(json.loads, manifest.read_text().splitlines()) if manifest.exists() else ()
    return [
        (each["text"], read_audio(CORPUS / each["file"], 16000)) for each in entries if each["kind"] == kind
    ]

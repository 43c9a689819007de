"""A user's package of engines, one of each kind, written from docs/engines.md and the protocols alone.

Speech is a tone for each word. Run as a program, it holds one call on all eight and prints what happened.
"""

import asyncio
import json
import re
import zlib
from itertools import groupby

import numpy as np

from voice_server import Agent, tool
from voice_server.audio.frames import Samples
from voice_server.engines import protocols
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings
from voice_server.testing import live

RATE, WINDOW, STEP_HZ, LOWEST_BIN = 16_000, 320, 50, 6
WORD_SECONDS = 0.24
WORDS = ["hmm", "hello", "there", "where", "is", "my", "order", "bicycle", "storage"]
SYNONYMS = {"bicycle": "bikes", "storage": "shed"}
used: set[str] = set()  # which engines did their work, and which were started and closed


def words_in(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


class Own:
    """What the eight share: the entry point's signature, and a note of each start and close."""

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self.options, self.scheduler = settings.engine_options.get("mine", {}), scheduler

    async def start(self) -> None:
        used.add(f"{type(self).__name__} started")

    async def aclose(self) -> None:
        used.add(f"{type(self).__name__} closed")


class Detector(Own, protocols.Detector, protocols.Detection):
    window = WINDOW

    def open(self) -> protocols.Detection:
        return self

    async def score(self, windows: Samples) -> list[float]:
        used.add("Detector")
        return await self.scheduler.detection.run(lambda: [float(row.std() > 0.01) for row in windows])


class Recognition(protocols.Recognition):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self.audio = scheduler, np.zeros(0, np.float32)

    def feed(self, samples: Samples) -> None:
        self.audio = np.concatenate([self.audio, samples])

    async def partial(self) -> protocols.Words:
        return await self.flush()

    async def flush(self) -> protocols.Words:
        used.add("Recogniser")
        rows = self.audio[: len(self.audio) // WINDOW * WINDOW].reshape(-1, WINDOW)
        peaks = await self.scheduler.inference.run(lambda: np.abs(np.fft.rfft(rows)).argmax(axis=1))
        tones = [peak - LOWEST_BIN for peak, run in groupby(peaks) if len(list(run)) > 3]
        return protocols.Words(" ".join(WORDS[tone] for tone in tones if 0 <= tone < len(WORDS)))


class Recogniser(Own, protocols.Recogniser):
    def open(self, language, expected=(), hint="") -> protocols.Recognition:
        return Recognition(self.scheduler)


class TurnDetector(Own, protocols.TurnDetector):
    async def finished(self, audio: Samples) -> float:
        used.add("TurnDetector")
        return 1.0


class ChatModel(Own, protocols.ChatModel, protocols.Chat):
    def open(self) -> protocols.Chat:
        return self

    async def reply(self, messages):
        used.add("ChatModel")
        prompt = " ".join(message["content"] for message in messages)
        facts = [fact for fact in ("in the shed", "on Tuesday") if fact in prompt]
        for piece in (self.options.get("opening", "Well"), ", ", facts[0] if facts else "hello", "."):
            yield piece


class Reasoner(Own, protocols.Reasoner):
    async def think(self, entries, tools) -> protocols.Thought:
        used.add("Reasoner")
        if entries[-1]["role"] == "tool":
            return protocols.Thought(entries[-1]["content"])
        return protocols.Thought(calls=[protocols.ToolCall("order_status", '{"order_id": "412"}', "first")])

    async def judge(self, instructions, text, schema):
        return {}


class Router(Own, protocols.Router):
    async def needs_tools(self, text, instructions, tools) -> bool:
        used.add("Router")
        names = {word for each in tools for word in words_in(each.name)}
        return await self.scheduler.routing.run(lambda: bool(names.intersection(words_in(text))))


class Embedder(Own, protocols.Embedder):
    def load(self) -> None:
        return

    def vector(self, text: str) -> Samples:
        used.add("Embedder")
        vector = np.zeros(512, np.float32)
        for word in words_in(text) or [""]:
            vector[zlib.crc32(SYNONYMS.get(word, word).encode()) % len(vector)] = 1
        return vector / np.linalg.norm(vector)


class Synthesiser(Own, protocols.Synthesiser):
    async def speak(self, text: str, voice: str):
        used.add("Synthesiser")
        for count, word in enumerate(text.split(), 1):
            samples = await self.scheduler.synthesis.run(lambda word=word: tone_of("".join(words_in(word))))
            yield protocols.Speech(samples, RATE, [count * WORD_SECONDS])


def tone_of(word: str) -> Samples:
    hertz = STEP_HZ * (LOWEST_BIN + (WORDS.index(word) if word in WORDS else 0))
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(round(WORD_SECONDS * RATE)) / RATE)).astype(np.float32)


@tool(final=True)
def order_status(order_id: str) -> str:
    """Look up where an order is."""
    return "It comes on Tuesday."


async def hold_a_call() -> dict:
    agent = Agent("You answer the phone for a shop.", tools=[order_status], documents="handbook")
    roles = (
        "detector",
        "recogniser",
        "turn_detector",
        "llm",
        "reasoner",
        "router",
        "embedder",
        "synthesiser",
    )
    settings = dict.fromkeys(roles, "mine") | {"engine_options": {"mine": {"opening": "Right"}}}
    async with live(agent, **settings) as caller:
        return {
            "small talk": await caller.ask("hello there"),
            "from the documents": await caller.ask("bicycle storage"),
            "from a task": await caller.ask("where is my order") + await caller.wait(),
            "turns": [event.text for event in caller.events("turn_ended")],
            "sources": [source for event in caller.events("retrieved") for source in event.sources],
            "tools": caller.tools_run,
            "errors": [event.message for event in caller.events("error")],
        }


def main() -> None:
    print(json.dumps(asyncio.run(hold_a_call()) | {"used": sorted(used)}))

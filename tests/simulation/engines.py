"""Engines that behave well by themselves, and badly where the seed says so."""

import json
import re
from collections import Counter
from contextlib import contextmanager

import numpy as np

from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, silence
from voice_server.call.consent_judge import INSTRUCTIONS as JUDGING
from voice_server.engines import protocols
from voice_server.engines.engines import Engines
from voice_server.engines.entries import words_of
from voice_server.engines.protocols import Speech, Thought, Words
from voice_server.tasks.prompts import FOLLOWING
from voice_server.testing import FakeDetector, FakeRouter, FakeUnderstanding, tones
from voice_server.testing.reasoning import check_pairing
from voice_server.understanding.queries import Reading, Span

from .shop import POSTPONED, REQUEST, call_for

WORD_SECONDS = 0.15  # short, since a call costs by its length
ANSWERS = ("Very well.", "We close at six. Come by before then.")
MID_STREAM = {"rates": (0, 0, 0.01, 0.05)}


class Failing:
    """What the engines share. `in_use` counts the streams and sessions that have not been closed."""

    def __init__(self, faults, in_use):
        self.faults, self.in_use = faults, in_use

    @contextmanager
    def using(self, what):
        self.in_use[what] += 1
        try:
            yield
        finally:
            self.in_use[what] -= 1


class Detector(Failing, FakeDetector):
    async def score(self, windows):
        await self.faults.work("detector", 0, rates=(0, 0, 0, 0.003))
        return await super().score(windows)


class Recogniser(Failing, protocols.Recogniser):
    def open(self, language, expected=(), hint=""):
        self.in_use["recognition"] += 1
        return Recognition(self.faults, self.in_use)


class Recognition(Failing, protocols.Recognition):
    audio, is_closed = (silence(0),), False

    def feed(self, samples):
        self.audio += (samples,)

    async def flush(self):
        text = tones.read(np.concatenate(self.audio), CALLER_RATE)
        await self.faults.work("recogniser", 0.08)
        return Words(text)

    partial = flush

    def close(self):
        self.in_use["recognition"] -= not self.is_closed
        self.is_closed = True


class Synthesiser(Failing, protocols.Synthesiser):
    async def speak(self, text, voice):
        with self.using("synthesis"):
            await self.faults.work("synthesiser", 0.05)
            for number, word in enumerate(text.split(), 1):
                sound = tones.speak(word, AGENT_RATE, WORD_SECONDS)
                yield Speech(sound, AGENT_RATE, [number * WORD_SECONDS - tones.GAP_SECONDS])
                await self.faults.work("synthesiser in mid-stream", 0, **MID_STREAM)


class ChatModel(Failing, protocols.ChatModel, protocols.Chat):
    context_tokens = 32_000

    def open(self):
        return self

    def reply(self, messages):
        return self.act(messages, ())

    async def act(self, messages, tools):
        with self.using("reply"):
            await self.faults.work("chat model", 0.15)
            if messages[0]["content"] == JUDGING:
                answer = re.findall(r"\w+", json.loads(messages[-1]["content"])["answer"])
                thought = Thought(next((word for word in ("no", "yes") if word in answer), "other"))
            else:
                thought = next_step(messages, tools)
            for piece in [*re.findall(r"\s*\S+", thought.text), *thought.calls]:
                yield piece
                await self.faults.work("chat model in mid-stream", 0.01, **MID_STREAM)

    async def prefill(self, messages):
        await self.faults.work("prefill", 0.02)


class Reasoner(Failing, protocols.Reasoner):
    async def think(self, entries, tools):
        check_pairing(entries)
        with self.using("thought"):
            await self.faults.work("reasoner", 0.4)
        return Thought("OK") if entries[-1]["content"].endswith(FOLLOWING) else next_step(entries, tools)


class Router(Failing, FakeRouter):
    async def needs_tools(self, text, instructions, tools):
        await self.faults.work("router", 0.005)
        return bool(REQUEST.search(text))


class Understanding(Failing, FakeUnderstanding):
    """It also chooses tools and finds their values, for a call that has no router."""

    meanings, languages = {}, ("en",)

    async def read(self, query):
        await self.faults.work("understanding", 0.005, rates=(0, 0, 0.02, 0.1))
        request = REQUEST.search(query.text)
        if query.kind == "act":
            return Reading({"request" if request else "chat": 1.0})
        if query.kind == "tool" and request and query.context.startswith(f"I need: {request[1]}."):
            return Reading({"yes": 1.0})
        if query.kind == "value" and request:
            return Reading({"yes": 1.0}, [Span(*request.span(2))])
        return await super().read(query)


def next_step(entries, tools):
    """Make the calls that the newest message asks for, but none that the prompt shows to have been made."""
    if (last := entries[-1])["role"] == "tool":
        return Thought("That is seen to." if "Error" not in last["content"] else "That did not work.")
    made = json.dumps([entry.get("tool_calls") for entry in entries])
    text = re.sub(r"\(Live tasks.*\)", "", words_of(last))
    text = text[max(text.rfind("(An outside event"), 0) :]  # a turn before it may have a task of its own
    if postponed := POSTPONED.fullmatch(text):
        text = f"ship {postponed[1]}"
    wanted = [
        call_for(*request) for request in dict.fromkeys(REQUEST.findall(text)) if request[1] not in made
    ]
    calls = [call for call in wanted if any(tool.name == call.name for tool in tools)]
    return Thought(calls=calls) if calls else Thought(ANSWERS["more" in text])


def failing_engines(faults, in_use: Counter, models):
    """Return the engines for one kind of `models`: "capable", "routed" or "choosing"."""
    kinds = Detector, Recogniser, ChatModel, Synthesiser, Reasoner, Router, Understanding
    *first, reasoner, router, understanding = (kind(faults, in_use) for kind in kinds)
    engines = Engines(*first, reasoner=reasoner, understanding=understanding)
    engines.router = None if models == "choosing" else router
    engines.chat_model.small = reasoner.small = models != "capable"
    engines.recogniser.in_lulls = faults.stream("lulls").choice([None, "partial", "flush"])
    return engines

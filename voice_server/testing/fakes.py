"""Engines that need no model. Put exceptions in `failures`, and the next uses raise them."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples, silence
from voice_server.engines import protocols
from voice_server.engines.entries import words_of
from voice_server.engines.protocols import Message, Piece, Speech, ToolCall, ToolSpec, Words
from voice_server.testing import tones

Reply = str | Sequence[str | ToolCall]


class FakeDetector(protocols.Detector):
    """A detector that takes any sound for speech."""

    window = 512

    def open(self) -> protocols.Detection:
        return self

    async def score(self, windows: Samples) -> Sequence[float]:
        return [float(window @ window > 0.005**2 * len(window)) for window in windows]


@dataclass
class FakeRecogniser(protocols.Recogniser):
    """A recogniser that understands what `Caller.say` and `FakeSynthesiser` say, and nothing else."""

    delay: float = 0.1
    failures: list[Exception] = field(default_factory=list)
    audio: list[Samples] = field(default_factory=list)  # what each turn was fed
    hints: list[str] = field(default_factory=list)

    def open(self, language: str, expected: Sequence[str] = (), hint: str = "") -> protocols.Recognition:
        self.hints.append(hint)
        self.audio.append(silence(0))
        return _Recognition(self, len(self.audio) - 1)


@dataclass
class _Recognition(protocols.Recognition):
    engine: FakeRecogniser
    turn: int

    def feed(self, samples: Samples) -> None:
        self.engine.audio[self.turn] = np.concatenate([self.engine.audio[self.turn], samples])

    async def partial(self) -> Words:
        text = tones.read(self.engine.audio[self.turn], CALLER_RATE)
        await asyncio.sleep(self.engine.delay)
        return Words(text)

    async def flush(self) -> Words:
        if self.engine.failures:
            raise self.engine.failures.pop(0)
        return await self.partial()


@dataclass
class FakeChatModel(protocols.ChatModel, protocols.Chat):
    """A chat model that gives the first reply to the first turn, and so on. The last reply is repeated.

    A reply may be a list of text and tool calls. Then the model runs the conversation, and answers a tool's
    result with the next of `after_tools` or, when none is left, by reading the results out.
    """

    replies: Sequence[Reply] = ("Very well.",)
    delay: float = 0.25
    token_delay: float = 0.01
    failures: list[Exception] = field(default_factory=list)
    small: bool = False
    prompts: list[list[Message]] = field(default_factory=list)
    after_tools: list[Reply] = field(default_factory=list)
    offered: list[list[str]] = field(default_factory=list)  # the names of the tools, for each prompt
    sees: bool = False
    context_tokens: int | None = field(default=32_000, init=False)  # like an endpoint that reports no size

    @property
    def calls_tools(self) -> bool:
        is_scripted_to = any(not isinstance(reply, str) for reply in self.replies)
        return not self.small and (is_scripted_to or type(self).act is not FakeChatModel.act)

    def open(self) -> protocols.Chat:
        return self

    async def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        async for piece in self.act(messages, ()):
            if isinstance(piece, str):
                yield piece

    async def act(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        self.prompts.append(list(messages))
        self.offered.append([tool.name for tool in tools])
        await asyncio.sleep(self.delay)
        if self.failures:
            raise self.failures.pop(0)
        turns = sum(m["role"] == "user" and not re.fullmatch(r"\(.*\)", words_of(m)) for m in messages)
        reply = self.replies[min(max(turns, 1), len(self.replies)) - 1]
        results = [
            m["content"]
            for m in takewhile(lambda m: m["role"] != "user", reversed(messages))
            if m["role"] == "tool"
        ]
        if messages[-1]["role"] == "tool" and any(tool.name == "end_call" for tool in tools):
            reply = self.after_tools.pop(0) if self.after_tools else " ".join(reversed(results))
        for part in [reply] if isinstance(reply, str) else reply:
            for piece in re.findall(r"\s*\w+|\s*\S", part) if isinstance(part, str) else [part]:
                yield piece
                await asyncio.sleep(self.token_delay)


@dataclass
class FakeSynthesiser(protocols.Synthesiser):
    """A synthesiser that says each word as a tone of 0.3 s."""

    delay: float = 0.05
    rate: int = 22_050
    failures: list[Exception] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)

    async def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        self.texts.append(text)
        await asyncio.sleep(self.delay)
        if self.failures:
            raise self.failures.pop(0)
        for index, word in enumerate(text.split(), 1):
            yield Speech(
                tones.speak(word, self.rate), self.rate, [index * tones.WORD_SECONDS - tones.GAP_SECONDS]
            )

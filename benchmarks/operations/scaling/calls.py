"""Calls of any length and with any number of tools, on the virtual clock, whose engines keep nothing."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Literal

from benchmarks.operations.instant_server import babble, instant_engines
from voice_server import Agent, tool
from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, FRAME_SECONDS, Samples, silence
from voice_server.call.inputs import HangUp
from voice_server.call.managed import ManagedCall
from voice_server.call_info import CallInfo
from voice_server.engines import protocols
from voice_server.engines.protocols import Entry, Piece, Thought, ToolCall, ToolSpec
from voice_server.journal.events import CALLER_HUNG_UP, TextReceived
from voice_server.store.archive import Archive
from voice_server.store.database import open_database
from voice_server.store.projects import Project
from voice_server.testing import FakeReasoner
from voice_server.testing.simulation import simulated_server
from voice_server.tools.tool import AnyTool

Way = Literal["small", "capable"]
FRAME = round(CALLER_RATE * FRAME_SECONDS)
SPEECH = Converter(CALLER_RATE).convert(babble(0.5), AGENT_RATE)
LOOK_UP = ToolCall("order_0", '{"number": "17"}')
CONTEXT_TOKENS = {"small": 2048, "capable": 32_000}


def _words_of(turn: int) -> str:
    """Return a turn's own words. They have no digits, which over many turns would make up a card number."""
    return f"When does my order {''.join(ascii_uppercase[int(digit)] for digit in str(turn))} arrive?"


class _Recogniser(protocols.Recogniser, protocols.Recognition):
    def __init__(self) -> None:
        self._turns = 0

    def open(self, language: str, expected: Sequence[str] = (), hint: str = "") -> protocols.Recognition:
        self._turns += 1
        return self

    def feed(self, samples: Samples) -> None:
        return

    async def partial(self) -> protocols.Words:
        return protocols.Words(_words_of(self._turns))

    flush = partial


@dataclass
class _ChatModel(protocols.ChatModel, protocols.Chat):
    small: bool
    context_tokens: int | None
    messages_read: int = 0

    @property
    def calls_tools(self) -> bool:
        return not self.small

    def open(self) -> protocols.Chat:
        return self

    async def reply(self, messages: Sequence[protocols.Message]) -> AsyncGenerator[str]:
        self.messages_read += len(messages)
        yield "Yes."

    async def act(self, messages: Sequence[Entry], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        self.messages_read += len(messages)
        yield LOOK_UP if tools and messages[-1]["role"] == "user" else "Yes."


class Reasoner(FakeReasoner):
    """Looks the order up, and then answers."""

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        return Thought(calls=[LOOK_UP]) if entries[-1]["role"] == "user" else Thought("Tomorrow.")


@tool(read_only=True)
async def order(number: str) -> str:
    """Look up when an order arrives."""
    return "Tomorrow."


def order_tools(count: int) -> list[AnyTool]:
    return [replace(order, name=f"order_{number}") for number in range(count)]


@dataclass
class Talk:
    """A live call, in which each turn asks for a tool if the agent has any."""

    call: ManagedCall
    spoken: bool
    model: _ChatModel | None = None
    turns: int = 0

    async def take_turns(self, count: int) -> None:
        """Take turns, each until the agent has said all that comes of it."""
        for _ in range(count):
            self.turns += 1
            if self.spoken:
                for start in range(0, len(SPEECH) - FRAME, FRAME):
                    self.call.push_audio(SPEECH[start : start + FRAME])
                    await asyncio.sleep(FRAME_SECONDS)
            else:
                self.call.send(TextReceived(_words_of(self.turns)))
            while self.call.dispatcher.floor.turns < self.turns or not self.call.is_at_rest:
                if self.call.ended:
                    raise RuntimeError(f"The call ended in turn {self.turns}.")
                if self.spoken:
                    self.call.push_audio(silence(FRAME))
                await asyncio.sleep(FRAME_SECONDS if self.spoken else 0.25)


@asynccontextmanager
async def talk(way: Way, tools: int, *, spoken: bool = False, context: int = 0) -> AsyncIterator[Talk]:
    """Hold a call whose journal is stored. Afterwards, raise unless each turn went as it was meant to."""
    is_small = way == "small"
    model = _ChatModel(is_small, context or CONTEXT_TOKENS[way])
    async with (
        open_database(None) as database,
        simulated_server(
            Agent("Be brief.", tools=order_tools(tools)),
            recogniser=_Recogniser(),
            synthesiser=instant_engines().synthesiser,
            chat_model=model,
            reasoner=Reasoner(small=is_small),
            database=database,
        ) as new_call,
    ):
        call = await new_call(CallInfo())
        storing = Archive(database, Project("simulated")).keep(call.id, None, call.journal, call.send)
        jobs = [asyncio.create_task(job) for job in (call.run(), storing)]
        call.connect()
        try:
            yield (held := Talk(call, spoken, model))
        finally:
            call.send(HangUp(CALLER_HUNG_UP))
            await asyncio.gather(*jobs)
    kinds = [event.type for event in call.journal.events]
    if "error" in kinds or kinds.count("tool_ended") != (held.turns if tools else 0):
        raise RuntimeError(f"{kinds.count('error')} errors, and {kinds.count('tool_ended')} tools run.")

"""The embedded chat model."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from voice_server.engines.protocols import OPENING, Chat, ChatModel, Message, ModelFiles
from voice_server.engines.scheduler import Lane, RunQueue, Scheduler
from voice_server.errors import EngineError
from voice_server.settings import Settings

from .client import completion
from .process import LlamaProcess

if TYPE_CHECKING:
    from openai import AsyncOpenAI

log = logging.getLogger("voice_server")
LONGEST_PAUSE_SECONDS = 30  # between tries to start a process that will not
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FEWEST_SLOTS, MOST_SLOTS = 4, 8  # each is one call's prompt cache, and costs 85 MB with the default model
SAMPLING = {"temperature": 0.1, "top_k": 20, "repeat_penalty": 1.05}
REMINDER = "You are on the phone. You know the facts above, and give them when asked."
DEFAULT_MODEL_SAMPLING = {
    "logit_bias": [[" sorry", -5]]
}  # it can still say so, but no longer opens with that
EXAMPLES = [
    {"role": "user", "content": "Hi, can you hear me?"},
    {"role": "assistant", "content": "Yes, I can hear you."},
    {"role": "user", "content": "Thanks."},
    {"role": "assistant", "content": "You're welcome."},
]


@dataclass
class _Slot:
    """A prompt cache in llama.cpp. It serves one request at a time, which is the one that holds its lane."""

    number: int
    lane: Lane
    calls: int = 0


class Llama(ChatModel):
    """A chat model in a llama.cpp process, which is restarted if it dies."""

    small = True
    runs_locally = True

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._settings, self._scheduler = settings, scheduler
        self.context_tokens = settings.llm_context_tokens
        self._options = dict(settings.engine_options.get("llama", {}))
        # They are fixed before the model can be timed, so the measured limit on calls keeps within them.
        wanted = settings.max_calls or max(math.ceil(FEWEST_SLOTS / settings.workers), scheduler.threads)
        slots = self.prompt_caches = int(self._options.pop("slots", min(wanted, MOST_SLOTS)))
        self._slots = [_Slot(number, Lane("llama slot", scheduler.load)) for number in range(slots)]
        self._process = LlamaProcess("llm", settings.llm_model or DEFAULT_MODEL, settings, scheduler.threads)
        self._loaded = asyncio.Event()
        self._supervisor: asyncio.Task[None] | None = None

    def files(self) -> Sequence[ModelFiles]:
        return [self._process.files]

    async def start(self) -> None:
        await self._load()
        self._supervisor = asyncio.create_task(self._restart_on_exit())
        chat = self.open()
        await chat.prefill([{"role": "user", "content": "Hello."}])
        chat.close()

    async def aclose(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
            await asyncio.wait([self._supervisor])
        await self._process.aclose()

    async def _load(self) -> None:
        await self._process.start(len(self._slots), self._settings.llm_context_tokens)
        self._loaded.set()

    async def _restart_on_exit(self) -> None:
        pause = 0.0
        while True:
            await self._process.wait()
            self._loaded.clear()
            log.warning("The chat model's process has died, and is being started again.")
            await asyncio.sleep(pause)
            try:
                await self._load()
                pause = 0.0
            except (EngineError, OSError) as error:
                log.warning("%s", error)
                pause = min(2 * pause + 1, LONGEST_PAUSE_SECONDS)

    async def _client(self) -> "AsyncOpenAI":
        await self._loaded.wait()
        return self._process.client

    def open(self) -> Chat:
        slot = min(self._slots, key=lambda slot: slot.calls)
        # With progress reports the server notices a closed request during a long prefill.
        request: dict[str, Any] = {
            "id_slot": slot.number,
            "max_tokens": self._settings.llm_max_tokens,
            "return_progress": True,
        }
        is_default = not self._settings.llm_model
        request |= SAMPLING | (DEFAULT_MODEL_SAMPLING if is_default else {}) | self._options
        return _SlotChat(self._client, request, slot, self._scheduler.queue, is_default=is_default)


class _SlotChat(Chat):
    """One call's use of a llama.cpp slot, which it may share with other calls.

    A request takes the slot for as long as the model writes. It takes no lane: its process has a lower
    priority, so recognition and audio that is due go on. Only work that can wait gives way to a first token.
    """

    def __init__(
        self,
        client: Callable[[], Awaitable["AsyncOpenAI"]],
        request: dict[str, Any],
        slot: _Slot,
        queue: RunQueue,
        *,
        is_default: bool,
    ):
        self._client, self._request, self._is_default = client, request, is_default
        self._slot, self._queue = slot, queue
        slot.calls += 1

    async def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        # A task reads the stream, so that the slot is free when the model ends, however slow the consumer is.
        pieces = asyncio.Queue[str | None]()
        generating = asyncio.create_task(self._generate(messages, pieces.put_nowait))
        generating.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
            generating.result()
        finally:
            generating.cancel()
            await asyncio.gather(generating, return_exceptions=True)

    async def prefill(self, messages: Sequence[Message]) -> None:
        await self._generate(messages, lambda _: None, max_tokens=1)

    def close(self) -> None:
        self._slot.calls -= 1

    async def _generate(
        self, messages: Sequence[Message], emit: Callable[[str], None], **overrides: Any
    ) -> None:
        async with self._slot.lane.hold():
            prompt = _primed(messages) if self._is_default else messages
            async with aclosing(
                completion(await self._client(), prompt, self._request | overrides)
            ) as pieces:
                with self._queue.giving_way():
                    emit(await anext(pieces, ""))
                async for piece in pieces:
                    emit(piece)


def _primed(messages: Sequence[Message]) -> Sequence[Message]:
    """Add a reminder and examples for the default model, which otherwise denies knowing what it was told."""
    system, *talk = messages
    if system["role"] != "system" or not talk:
        return messages
    rules = [system["content"], REMINDER]
    if len(talk) > 2 and talk[0] == OPENING:  # as a turn, a greeting sets it apologising again
        rules.insert(1, f"You began the call with: {talk[1]['content']}")
        del talk[:2]
    return [system | {"content": "\n".join(rules)}, *EXAMPLES, *talk]

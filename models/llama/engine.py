"""The embedded chat model."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from voice_server.engines.protocols import Chat, ChatModel, Message, ModelFiles
from voice_server.engines.scheduler import Lane, Scheduler
from voice_server.errors import EngineError
from voice_server.settings import Settings

from ..openai_chat import EndpointChat
from . import priming
from .process import LlamaProcess

if TYPE_CHECKING:
    from openai import AsyncOpenAI

log = logging.getLogger("voice_server")
LONGEST_PAUSE_SECONDS = 30  # between tries to start a process that will not
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SLOTS = 3  # calls that keep a prompt cache of their own; each costs 85 MB with the default model
SAMPLING = {"temperature": 0.1, "top_k": 20, "repeat_penalty": 1.05}


class Llama(ChatModel):
    small = True

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._settings, self._scheduler = settings, scheduler
        self.context_tokens = settings.llm_context_tokens
        self._options = dict(settings.engine_options.get("llama", {}))
        self._calls_in_slot = [0] * int(self._options.pop("slots", min(SLOTS, settings.max_calls)))
        self._process = LlamaProcess(settings.llm_model or DEFAULT_MODEL, settings, scheduler.threads)
        self._loaded = asyncio.Event()
        self._keeping: asyncio.Task[None] | None = None

    def files(self) -> Sequence[ModelFiles]:
        return [self._process.files]

    async def start(self) -> None:
        await self._load()
        self._keeping = asyncio.create_task(self._keep_alive())
        chat = self.open()
        await chat.prefill([{"role": "user", "content": "Hello."}])
        chat.close()

    async def aclose(self) -> None:
        if self._keeping:
            self._keeping.cancel()
            await asyncio.wait([self._keeping])
        await self._process.aclose()

    async def _load(self) -> None:
        await self._process.start(len(self._calls_in_slot), self._settings.llm_context_tokens)
        self._loaded.set()

    async def _keep_alive(self) -> None:
        pause = 0.0
        while True:
            await self._process.until_it_dies()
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
        slot = self._calls_in_slot.index(min(self._calls_in_slot))
        self._calls_in_slot[slot] += 1

        def leave() -> None:
            self._calls_in_slot[slot] -= 1

        # With progress reports the server notices a closed request during a long prefill.
        request: dict[str, Any] = {
            "id_slot": slot,
            "max_tokens": self._settings.llm_max_tokens,
            "return_progress": True,
        }
        is_default = not self._settings.llm_model
        request |= SAMPLING | (priming.SAMPLING if is_default else {}) | self._options
        return _SlotChat(
            self._client,
            request,
            self._scheduler.inference,
            leave,
            is_default=is_default,
        )


class _SlotChat(Chat):
    """Prefill fills every core, so it takes its turn in the same lane as recognition."""

    def __init__(
        self,
        client: Callable[[], Awaitable["AsyncOpenAI"]],
        request: dict[str, Any],
        lane: Lane,
        leave: Callable[[], None],
        *,
        is_default: bool,
    ):
        self._client, self._request = client, request
        self._lane, self._leave, self._primed = lane, leave, is_default

    async def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        async with aclosing(await self._ask(messages)) as pieces:
            async with self._lane.hold():
                first = await anext(pieces, "")
            yield first
            async for piece in pieces:
                yield piece

    async def prefill(self, messages: Sequence[Message]) -> None:
        async with aclosing(await self._ask(messages, max_tokens=1)) as pieces, self._lane.hold():
            async for _ in pieces:
                pass

    async def _ask(self, messages: Sequence[Message], **overrides: Any) -> AsyncGenerator[str]:
        chat = EndpointChat(await self._client(), self._request | overrides)
        return chat.reply(priming.primed(messages) if self._primed else messages)

    def close(self) -> None:
        self._leave()

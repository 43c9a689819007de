"""The engine `gguf`: a stronger open model in llama.cpp, which runs the conversation and its tools."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any
from weakref import WeakValueDictionary

from pydantic import SecretStr

from voice_server.engines.protocols import (
    Chat,
    ChatModel,
    Entry,
    Message,
    ModelFiles,
    Piece,
    Reasoner,
    Thought,
    ToolSpec,
)
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

from ..hosted.language.model import Request, Response
from ..openai.completions import ChatCompletions
from ..openai.model import Role
from .process import LlamaProcess, Loading

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
CONTEXT_TOKENS, SLOTS, ANY_SLOT = 8192, 2, -1
REMINDER = "When you need a tool, your reply must begin with <tool_call> and hold nothing but the call."
REQUEST = {"temperature": 0.2, "chat_template_kwargs": {"enable_thinking": False}, "return_progress": True}


class _Server:
    """One model's process, which the chat model and the reasoner share. It is started again if it dies."""

    def __init__(
        self, role: Role, model: str, settings: Settings, threads: int, slots: int, context_tokens: int
    ) -> None:
        self.process, self.users = LlamaProcess(role, model, settings, threads), 0
        self.calls = [0] * slots  # on each slot, which is a prompt cache
        self._size = slots, context_tokens
        self.loading = Loading(self.process, self._load)

    async def _load(self) -> None:
        await self.process.fetch_in_subprocess()
        await self.process.start(*self._size)


_servers: WeakValueDictionary[tuple[int, str, int], _Server] = WeakValueDictionary()


class Gguf(ChatModel, Reasoner):
    """A model on this machine that is trusted as an endpoint's is."""

    runs_locally = True

    def __init__(self, settings: Settings, scheduler: Scheduler, role: Role) -> None:
        self._settings, self._role = settings, role
        self._model: str = getattr(settings, f"{role}_model") or DEFAULT_MODEL
        given = settings.given_context_tokens if role == "llm" else settings.reasoner_context_tokens
        self.context_tokens: int = given or CONTEXT_TOKENS
        self._options = dict(settings.engine_options.get("gguf" if role == "llm" else "reasoner", {}))
        slots = self.prompt_caches = int(self._options.pop("slots", SLOTS))
        server = _Server(role, self._model, settings, scheduler.threads, slots, self.context_tokens)
        self._server = _servers.setdefault((id(scheduler), self._model, self.context_tokens), server)
        self._apis: dict[int, ChatCompletions] = {}  # by slot
        self._is_started, self._connecting = False, asyncio.Lock()

    @property
    def calls_tools(self) -> bool:
        return self._settings.llm_tools

    def files(self) -> Sequence[ModelFiles]:
        return [self._server.process.files]

    async def start(self) -> None:
        self._server.users, self._is_started = self._server.users + 1, True
        if self._role == "llm":
            await self.ready()

    async def ready(self) -> None:
        await self.connected()

    async def aclose(self) -> None:
        for api in self._apis.values():
            await api.aclose()
        self._server.users, self._is_started = self._server.users - self._is_started, False
        if not self._server.users:
            await self._server.loading.aclose()

    def open(self) -> Chat:
        return _Chat(self, self._server.calls)

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        return await (await self.connected()).think(entries, tools)

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        return await (await self.connected()).judge(instructions, text, schema)

    def primed(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Sequence[Entry]:
        """Add a reminder for the default model, which leaves a call's tags out if it has said words first."""
        system, *talk = entries
        if not tools or self._model != DEFAULT_MODEL or system["role"] != "system":
            return entries
        return [system | {"content": f"{system['content']}\n\n{REMINDER}"}, *talk]

    async def connected(self, slot: int = ANY_SLOT) -> ChatCompletions:
        """Return a client of the running process, whose address changes each time it is started."""
        await self._server.loading.wait()
        async with self._connecting:
            client, role = self._server.process.client, self._role
            if not (api := self._apis.get(slot)) or api.account.key != client.api_key:
                if api:
                    await api.aclose()
                options = REQUEST | self._options | {"id_slot": slot}
                values = {
                    f"{role}_url": str(client.base_url).rstrip("/"),
                    f"{role}_api_key": SecretStr(client.api_key),
                    f"{role}_context_tokens": self.context_tokens,
                    "engine_options": {"openai": options, "reasoner": options},
                }
                api = ChatCompletions(self._settings.changed(values, {}), role)
                api.name = f"gguf/{self._model.rpartition('/')[2]}"
                await api.start()
                self._apis[slot] = api
            return api


class _Chat(Chat):
    """One call's use of the model. It keeps to one slot, or its whole prompt would be read again."""

    def __init__(self, model: Gguf, calls: list[int]) -> None:
        self._model, self._calls, self._slot = model, calls, calls.index(min(calls))
        calls[self._slot] += 1

    def close(self) -> None:
        self._calls[self._slot] -= 1

    async def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        async with aclosing(self.act(messages, ())) as pieces:
            async for piece in pieces:
                if isinstance(piece, str):
                    yield piece

    async def act(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        async with aclosing(
            (await self._model.connected(self._slot)).talk(self._model.primed(messages, tools), tools)
        ) as pieces:
            async for piece in pieces:
                yield piece

    async def prefill(self, messages: Sequence[Message]) -> None:
        await self.prefill_with_tools(messages, ())

    async def prefill_with_tools(self, messages: Sequence[Entry], tools: Sequence[ToolSpec]) -> None:
        request = Request(self._model.primed(messages, tools), tools, max_tokens=1)
        async with aclosing((await self._model.connected(self._slot)).stream(request, Response())) as pieces:
            async for _ in pieces:
                pass


def chat_model(settings: Settings, scheduler: Scheduler) -> Gguf:
    return Gguf(settings, scheduler, "llm")


def reasoner(settings: Settings, scheduler: Scheduler) -> Gguf:
    return Gguf(settings, scheduler, "reasoner")

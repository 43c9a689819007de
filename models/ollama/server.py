"""Makes requests to an Ollama server, and keeps one model loaded in it at a known context size."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any
from weakref import WeakSet

import httpx2

from voice_server.engines.protocols import Chat
from voice_server.errors import ProviderError
from voice_server.jobs import within

from ..hosted.account import Account
from ..hosted.warm_connections import WarmConnections

CONTEXT_TOKENS = 16_384  # unless one is given. Ollama's own is 4,096 on most machines.
KEEP_ALIVE = "10m"  # renewed while this server runs, so that the memory is freed after it has stopped
RENEW_SECONDS, RETRY_SECONDS = 120, 5
START_SECONDS = 1.0  # that start-up waits to learn of the model; it never waits for the load
CONNECT_SECONDS = 5
# Ollama loads a model again for each other context size, so all the engines that use one must agree.
_STARTED: WeakSet["OllamaServer"] = WeakSet()


class OllamaServer:
    """One model at one Ollama.

    Ollama gives up a load when the client that caused it leaves. So a task of this class's own asks for each
    load, and a request, which may be cancelled at any time, only waits for it.

    Args:
        fields: What the user has set for every request, with the model's `options` among it.
    """

    def __init__(self, account: Account, model: str, fields: dict[str, Any], context: int | None) -> None:
        self._account, self._model, self._fields = account, model, fields
        self._url = account.url.removesuffix("/v1").removesuffix("/api")
        self._identity = self._url, _full_name(model)
        self._wanted: int | None = fields["options"].get("num_ctx") or context
        self._connections = WarmConnections(self._url, for_all_calls=account.role == "reasoner")
        self._shown: dict[str, Any] = {}
        self._loaded_with: tuple[int, int | None] | None = None  # the size asked for, and the one served
        self._loading: asyncio.Task[None] | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._described, self._needed = asyncio.Event(), asyncio.Event()

    @property
    def context_tokens(self) -> int:
        asked, served = self._loaded_with or (None, None)
        return served if served and asked == self._size else self._size

    @property
    def takes_tools(self) -> bool:
        return "tools" in self._shown.get("capabilities", ["tools"])

    @property
    def takes_pictures(self) -> bool | None:
        """None until the model has been described, or if this Ollama is too old to say."""
        return "vision" in self._shown["capabilities"] if "capabilities" in self._shown else None

    @property
    def always_thinks(self) -> bool:
        """Whether the model ignores being told not to think, and takes a level instead."""
        return self._info("general.architecture") in ("gptoss", "gpt-oss")

    async def start(self) -> None:
        _STARTED.add(self)
        await self._connections.start(lambda: self._ask("version"))
        self._keeper = asyncio.create_task(self._keep_loaded())
        await within(START_SECONDS, self._described.wait())

    async def aclose(self) -> None:
        _STARTED.discard(self)
        if tasks := [task for task in (self._keeper, self._loading) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self._connections.aclose()

    def kept_for(self, chat: Chat) -> Chat:
        """Return the same chat, with the model and some connections made ready for it."""
        self._needed.set()
        return self._connections.kept_for(chat)

    async def describe(self) -> None:
        """Learn what the model can do. Raise `ProviderError` if Ollama is not running or does not have it."""
        try:
            self._shown = await self._ask("show", {"model": self._model})
        finally:
            self._described.set()

    async def until_loaded(self) -> None:
        if (self._loading and not self._loading.done()) or not await self._is_loaded():
            await self._load_unless_loading()

    async def chat(self, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        """Yield the lines of the answer to a chat request, to which the model and its options are added."""
        options = body.get("options", {}) | self._fields["options"] | {"num_ctx": self._size}
        body = {"model": self._model, "keep_alive": KEEP_ALIVE} | body | self._fields | {"options": options}
        async with aclosing(self._lines("chat", body)) as lines:
            async for line in lines:
                yield line

    @property
    def _size(self) -> int:
        """The largest size given to an engine, or else the Modelfile's or ours, within the model's own."""
        given = [each._wanted or 0 for each in (self, *_STARTED) if each._identity == self._identity]
        own = re.search(r"^num_ctx\s+([0-9]+)", self._shown.get("parameters") or "", re.MULTILINE)
        size = max(given) or (int(own[1]) if own else CONTEXT_TOKENS)
        return min(size, self._info(f"{self._info('general.architecture')}.context_length") or size)

    def _info(self, name: str) -> Any:
        return (self._shown.get("model_info") or {}).get(name)

    async def _keep_loaded(self) -> None:
        while True:
            self._needed.clear()
            try:
                if self._loaded_with and await self._is_loaded():
                    await self._ask_for_load()  # which only renews it, so no request need wait
                elif self._account.role == "llm" or not self._loaded_with:
                    # A reasoner that was pushed out waits for a task, or it might push out the chat model.
                    await self._load_unless_loading()
                pause = RENEW_SECONDS
            except ProviderError:  # which `check` and each request report
                pause = RETRY_SECONDS
            await within(pause, self._needed.wait())

    async def _load_unless_loading(self) -> None:
        if not self._loading or self._loading.done():
            self._loading = asyncio.create_task(self._load())
            self._loading.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._loading)

    async def _load(self) -> None:
        await self.describe()
        size = self._size
        await self._ask_for_load()
        self._loaded_with = size, (await self._running() or {}).get("context_length")

    async def _ask_for_load(self) -> None:
        if not self._shown.get("remote_host"):
            async for _ in self.chat({"messages": []}):
                pass

    async def _is_loaded(self) -> bool:
        if self._shown.get("remote_host"):  # one of Ollama's cloud models
            return True
        running = await self._running()
        return running is not None and self._loaded_with == (self._size, running.get("context_length"))

    async def _running(self) -> dict[str, Any] | None:
        models = (await self._ask("ps")).get("models") or []
        return next((each for each in models if _full_name(each["model"]) == self._identity[1]), None)

    async def _ask(self, route: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        return {key: value async for line in self._lines(route, body) for key, value in line.items()}

    async def _lines(self, route: str, body: dict[str, Any] | None) -> AsyncGenerator[dict[str, Any]]:
        account = self._account
        try:
            async with self._connections.client.stream(
                "POST" if body else "GET",
                f"{self._url}/api/{route}",
                json=body,
                headers=account.bearer_headers,
                timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            ) as answer:
                if answer.status_code != 200:
                    await answer.aread()
                    raise self._refusal(answer)
                rest = b""
                async for chunk in answer.aiter_bytes():  # `aiter_lines` would also split within a string
                    *whole, rest = (rest + chunk).split(b"\n")
                    for line in filter(bytes.strip, whole):
                        yield self._parsed(line)
                if rest.strip():
                    yield self._parsed(rest)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if account.is_makers:
                raise ProviderError(f"Cannot reach Ollama at {self._url}. Run: ollama serve") from None
            raise account.unreachable(error) from None
        except httpx2.RequestError as error:
            raise account.dropped(type(error).__name__) from None

    def _parsed(self, line: bytes) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(fields := json.loads(line), dict):
                if fields.get("error"):
                    raise self._account.refusal(500, fields["error"])
                return fields
        advice = f"Check {self._account.setting('url')}."
        raise ProviderError(f"{self._account.name} does not answer as Ollama does. {advice}")

    def _refusal(self, answer: httpx2.Response) -> ProviderError:
        try:
            said = str(answer.json()["error"])
        except (ValueError, LookupError, TypeError):
            said = answer.text
        if answer.status_code == 404 and said.startswith("model"):
            setting = self._account.setting("model")
            advice = f"Run `ollama pull {self._model}`, or check {setting}."
            return ProviderError(f"Ollama does not have {self._model}. {advice}", "settings")
        return self._account.refusal(answer.status_code, said, answer.headers)


def _full_name(model: str) -> str:
    return (model if ":" in model.rpartition("/")[2] else f"{model}:latest").lower()

"""Chooses the API for the `openai` chat model and reasoner."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from urllib.parse import urlsplit

from voice_server.engines.protocols import Chat
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import ProviderError
from voice_server.settings import Settings

from ..hosted.language.model import HostedModel, Request, Response
from ..ollama.engine import Ollama
from . import OPENAI
from .api import Refused
from .completions import ChatCompletions
from .context import LONGEST_PAUSE_SECONDS, START_SECONDS, TIMEOUT_SECONDS, TRY_LATER
from .model import Role, options_of
from .responses import Responses

# Options that Responses has nothing for. Whoever gives one stays on Chat Completions.
ONLY_IN_COMPLETIONS = {
    *("frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "n", "seed", "stop"),
    *("audio", "modalities", "prediction", "response_format", "web_search_options"),
}


def chat_model(settings: Settings, scheduler: Scheduler) -> HostedModel:
    return _model(settings, "llm")


def reasoner(settings: Settings, scheduler: Scheduler) -> HostedModel:
    return _model(settings, "reasoner")


def _model(settings: Settings, role: Role) -> HostedModel:
    url: str = getattr(settings, f"{role}_url") or OPENAI.url
    if not f".{urlsplit(url).netloc}".endswith(f".{urlsplit(OPENAI.url).netloc}"):  # or a region of it
        return (CompletionsOrOllama if url.endswith("/v1") else ChatCompletions)(settings, role)
    return (ChatCompletions if ONLY_IN_COMPLETIONS & options_of(settings, role).keys() else Responses)(
        settings, role
    )


class CompletionsOrOllama(ChatCompletions):
    """Chat Completions, unless the server says that it is Ollama, whose own API is used from then on.

    Ollama's copy of Chat Completions cannot set a context size or keep a model loaded, and each request to it
    undoes what its own API has set.
    """

    def __init__(self, settings: Settings, role: Role) -> None:
        super().__init__(settings, role)
        self._settings, self._role = settings, role
        self._ollama: Ollama | None = None
        self._is_known, self._asking = False, asyncio.Lock()

    @property
    def context_tokens(self) -> int:  # type: ignore[override]
        return self._ollama.context_tokens if self._ollama else super().context_tokens

    @property
    def calls_tools(self) -> bool:
        return self._ollama.calls_tools if self._ollama else super().calls_tools

    @property
    def reported_sight(self) -> bool | None:
        return self._ollama.sees if self._ollama else super().reported_sight

    async def check(self) -> None:
        with suppress(ProviderError, TimeoutError):  # the check itself says more
            await self._identify()
        await (self._ollama.check() if self._ollama else super().check())

    def open(self) -> Chat:
        return self._ollama.open() if self._ollama else super().open()

    def stream(self, request: Request, response: Response) -> AsyncGenerator[str | None]:
        return (
            self._through(self._ollama, request, response)
            if self._ollama
            else super().stream(request, response)
        )

    async def _through(
        self, ollama: Ollama, request: Request, response: Response
    ) -> AsyncGenerator[str | None]:
        async with aclosing(ollama.stream(request, response)) as pieces:
            async for piece in pieces:
                yield piece
        self.thinks = self.thinks or ollama.thinks

    async def ask_about_itself(self) -> None:
        asking = asyncio.create_task(self._keep_asking())
        self._resources.push_async_callback(self._stop, asking)
        await asyncio.gather(super().ask_about_itself(), asyncio.wait([asking], timeout=START_SECONDS))

    async def _stop(self, asking: asyncio.Task[None]) -> None:
        asking.cancel()
        await asyncio.wait([asking])
        if self._ollama:
            await self._ollama.aclose()

    async def _keep_asking(self) -> None:
        pause = START_SECONDS
        while not self._is_known:
            try:
                await self._identify()
            except (ProviderError, TimeoutError):  # it may be started after this server
                await asyncio.sleep(pause := min(1.2 * pause, LONGEST_PAUSE_SECONDS))

    async def _identify(self) -> None:
        async with self._asking:
            if self._is_known:
                return
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    front_page = await self.api.get(self.account.url.removesuffix("v1"))
            except Refused as refusal:
                if refusal.status in TRY_LATER:
                    raise
                front_page = None
            if front_page == "Ollama is running":
                self._ollama = Ollama(self._settings, self._role, options_of(self._settings, self._role))
                await self._ollama.start()
            self._is_known = True

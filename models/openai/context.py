"""Asks an OpenAI-compatible endpoint how many tokens its model is served with, and whether it sees."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .api import Api, Refused

UNREPORTED_TOKENS = 32_000
START_SECONDS = 1.0  # that start-up waits for the answer; a later one counts all the same
TIMEOUT_SECONDS = 10
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 60.0
TRY_LATER = (429, 500, 502, 503, 504)
# OpenAI's API has no such field, so each server has its own in the list of models.
SERVED = (
    "max_model_len",  # vLLM and SGLang
    "meta.n_ctx",  # llama.cpp
    "top_provider.context_length",  # OpenRouter
    "context_length",
    "context_window",  # Groq
)
TRAINED = ("max_context_length", "meta.n_ctx_train")  # a server may well offer less


class EndpointContext:
    """An endpoint's context size and sight as last reported. They are asked for in the background."""

    def __init__(self, model: str, given: int | None, *, asks_of_sight: bool) -> None:
        self.tokens = given or UNREPORTED_TOKENS
        self.sees: bool | None = None
        self._model, self._given, self._asks_of_sight = model, given, asks_of_sight
        self._asked, self._used = asyncio.Event(), asyncio.Event()
        self._asking: asyncio.Task[None] | None = None

    async def start(self, api: Api) -> None:
        if self._asks_of_sight or not self._given:
            self._asking = asyncio.create_task(self._keep_asking(api))
        if not self._given:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), START_SECONDS)

    def note_use(self) -> None:
        """Ask again, now that the model has answered: a server that loads on demand now knows its size."""
        self._used.set()

    async def aclose(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])

    async def _keep_asking(self, api: Api) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            self._used.clear()
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    size, self.sees = await _reported(api, self._model)
                if self._given:
                    return
                self.tokens = size or self.tokens
            except Exception:  # whatever is wrong shows when the model is used
                self._used.set()
            self._asked.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            await self._used.wait()


async def _reported(api: Api, model: str) -> tuple[int | None, bool | None]:
    """Return the size from the first of the known servers' pages that gives one, and whether it sees."""
    root = str(api.client.base_url).rstrip("/").removesuffix("/v1")
    listing = _at(await _get(api, "/models"), "data")
    # A server with one model answers to any name.
    listed = listing[0] if isinstance(listing, list) and len(listing) == 1 else _named(listing, model)
    size, sees = _size(listed, SERVED), _sight(listed)
    if size and not _at(listed, "meta"):  # llama.cpp has more to say
        return size, sees
    llama_cpp = await _get(api, f"{root}/props", model=model)
    if size := size or _size(llama_cpp, ["default_generation_settings.n_ctx"]):
        return size, _sight(llama_cpp)
    ollama = _at(await _get(api, f"{root}/api/ps"), "models")
    if size := _size(_named(ollama, model), ["context_length"]):
        return size, sees
    lm_studio = _named(_at(await _get(api, f"{root}/api/v0/models"), "data"), model)
    size = _size(lm_studio, ["loaded_context_length"]) or _size(listed, TRAINED)
    return size, {"vlm": True, "llm": False}.get(str(_at(lm_studio, "type")), sees)


def _sight(model: object) -> bool | None:
    if isinstance(inputs := _at(model, "architecture.input_modalities"), list):  # OpenRouter
        return "image" in inputs
    flags = _at(model, "modalities.vision"), _at(model, "capabilities.vision")  # llama.cpp, Mistral
    return next((flag for flag in flags if isinstance(flag, bool)), None)


async def _get(api: Api, url: str, **query: str) -> object:
    """Return a page's JSON, or None if the server has no such page."""
    try:
        return await api.get(url, **query)
    except Refused as refusal:
        if refusal.status in TRY_LATER:
            raise
    return None


def listed_names(page: object) -> list[str]:
    """Return the names in a server's list of models. Gemini's have a prefix that a request may leave out."""
    listing = _at(page, "data")
    ids = [str(_at(each, "id")) for each in listing] if isinstance(listing, list) else []
    return [*ids, *(each.removeprefix("models/") for each in ids)]


def _named(models: object, name: str) -> object:
    names = (name, f"{name}:latest")
    found = models if isinstance(models, list) else []
    return next((each for each in found if (_at(each, "id") or _at(each, "model")) in names), None)


def _size(model: object, paths: Iterable[str]) -> int | None:
    sizes = (_at(model, path) for path in paths)
    return next((size for size in sizes if type(size) is int and size > 0), None)


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value

"""Finds engines and pipelines by entry point, and builds the language models that the settings name.

A user's own engines plug in exactly as the built-in ones do.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from voice_server.engines.fallback import ChatModelPair, ReasonerPair
from voice_server.engines.protocols import ChatModel, Reasoner
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import VoiceServerError
from voice_server.settings import EMBEDDED, Settings

MODEL_SETTINGS = ("", "_url", "_model", "_api_key", "_fallback", "_fallback_model", "_fallback_api_key")


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    """Return the entry points of one kind, such as "chat model", by lower-case name."""
    points = entry_points(group=f"voice_server.{kind.replace(' ', '_')}s")
    return {point.name.lower(): point for point in sorted(points, key=lambda point: point.name)}


def load_plugin(kind: str, name: str) -> Any:
    """Import and return the factory of this kind and name."""
    if not (point := installed(kind).get(name.lower())):
        raise VoiceServerError(
            f"There is no {kind} named {name!r}. Choose from: {', '.join(installed(kind))}."
        )
    try:
        return point.load()
    except ImportError as error:
        raise VoiceServerError(f"The {kind} {name!r} cannot be loaded: {error}.") from error


def chat_model_for(settings: Settings, scheduler: Scheduler) -> ChatModel:
    """Build the chat model that the settings name, paired with its fallback if it has one."""
    name = settings.llm or ("openai" if settings.llm_url else "llama")
    model: ChatModel = load_plugin("chat model", name)(settings, scheduler)
    if not settings.llm_fallback:
        return model
    second = chat_model_for(with_fallback_first(settings, "llm"), scheduler)
    return ChatModelPair(model, second, settings.llm_timeout, reply_tokens=settings.llm_max_tokens)


def reasoner_for(settings: Settings, scheduler: Scheduler) -> Reasoner:
    """Build the reasoner that the settings name, paired with its fallback if it has one."""
    has_own = settings.reasoner or settings.reasoner_url or settings.reasoner_model
    is_shared = settings.arrangement == "auto" and settings.llm_url and settings.llm_tools and not has_own
    if settings.arrangement == "single" or (is_shared and settings.llm in (None, "openai")):
        same = {f"reasoner{part}": getattr(settings, f"llm{part}") for part in MODEL_SETTINGS}
        if settings.reasoner_fallback and settings.arrangement == "auto":
            same = {name: value for name, value in same.items() if "fallback" not in name}
        if settings.llm_url and not settings.reasoner_context_tokens:
            same["reasoner_context_tokens"] = settings.given_context_tokens
        settings = settings.model_copy(update=same)
    first = _reasoner(settings, scheduler)
    if not settings.reasoner_fallback:
        return first
    second = _reasoner(with_fallback_first(settings, "reasoner"), scheduler)
    return ReasonerPair(first, second, settings.reasoner_timeout)


def with_fallback_first(settings: Settings, role: str) -> Settings:
    """Return settings in which the fallback of `role`, "llm" or "reasoner", is the only model.

    Every setting of the first model is replaced, so that its key never goes to the second's endpoint.
    """
    url, model, key = (getattr(settings, f"{role}_fallback{part}") for part in ("", "_model", "_api_key"))
    values = None, None if url == EMBEDDED else url, model, key, None, None, None
    names = (f"{role}{part}" for part in MODEL_SETTINGS)
    return settings.model_copy(update=dict(zip(names, values, strict=True)))


def _reasoner(settings: Settings, scheduler: Scheduler) -> Reasoner:
    name = settings.reasoner or ("openai" if settings.reasoner_url else "llama")
    reasoner: Reasoner = load_plugin("reasoner", name)(settings, scheduler)
    return reasoner

"""Which chat model and reasoner the settings mean, each with its fallback."""

from voice_server.engines.fallback import ChatModelPair, ReasonerPair
from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import ChatModel, Reasoner
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import EMBEDDED, Settings

OF_A_MODEL = ("", "_url", "_model", "_api_key", "_fallback", "_fallback_model", "_fallback_api_key")


def chat_model_for(settings: Settings, scheduler: Scheduler) -> ChatModel:
    name = settings.llm or ("openai" if settings.llm_url else "llama")
    model: ChatModel = load_plugin("chat model", name)(settings, scheduler)
    if not settings.llm_fallback:
        return model
    second = chat_model_for(with_fallback_first(settings, "llm"), scheduler)
    return ChatModelPair(model, second, settings.llm_timeout, reply_tokens=settings.llm_max_tokens)


def reasoner_for(settings: Settings, scheduler: Scheduler) -> Reasoner:
    if settings.arrangement == "single":
        same = {f"reasoner{part}": getattr(settings, f"llm{part}") for part in OF_A_MODEL}
        if settings.llm_url and not settings.reasoner_context_tokens:
            same["reasoner_context_tokens"] = settings.given_context_tokens
        settings = settings.model_copy(update=same)
    first = _reasoner(settings, scheduler)
    if not settings.reasoner_fallback:
        return first
    second = _reasoner(with_fallback_first(settings, "reasoner"), scheduler)
    return ReasonerPair(first, second, settings.reasoner_timeout)


def with_fallback_first(settings: Settings, role: str) -> Settings:
    """The first endpoint's key must not go to the second."""
    url, model, key = (getattr(settings, f"{role}_fallback{part}") for part in ("", "_model", "_api_key"))
    values = None, None if url == EMBEDDED else url, model, key, None, None, None
    names = (f"{role}{part}" for part in OF_A_MODEL)
    return settings.model_copy(update=dict(zip(names, values, strict=True)))


def _reasoner(settings: Settings, scheduler: Scheduler) -> Reasoner:
    name = settings.reasoner or ("openai" if settings.reasoner_url else "llama")
    reasoner: Reasoner = load_plugin("reasoner", name)(settings, scheduler)
    return reasoner

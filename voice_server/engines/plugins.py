"""Finds engines and pipelines by entry point, and builds the engines that the settings name.

A user's own engines plug in exactly as the built-in ones do.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, cast

from voice_server.agent_checks import is_llm_function
from voice_server.engine_spec import EngineSpec, split_choice
from voice_server.engines.choices import engine_name, options_key
from voice_server.engines.fallback import ChatModelPair, ReasonerPair
from voice_server.engines.no_chat_model import NoChatModel
from voice_server.engines.protocols import ChatModel, Reasoner
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import VoiceServerError
from voice_server.hosts import is_http
from voice_server.setting_types import EMBEDDED
from voice_server.settings import Settings

KINDS = {
    "recogniser": "recogniser",
    "llm": "chat model",
    "reasoner": "reasoner",
    "synthesiser": "synthesiser",
}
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


def engine_for(
    role: str, chosen: object, settings: Settings, scheduler: Scheduler, fallback: Any = None
) -> Any:
    """Build the engine that the settings name for a role, unless an agent has `chosen` one of its own.

    A chat model is paired with any fallback that the settings name, or with `fallback` if that is running.
    """
    if is_llm_function(chosen):
        return NoChatModel()
    is_named = isinstance(chosen, EngineSpec | None)
    engine = (
        load_plugin(KINDS[role], engine_name(settings, role))(settings, scheduler) if is_named else chosen
    )
    if role != "llm" or not settings.llm_fallback:
        return engine
    second = fallback or engine_for(role, None, with_fallback_first(settings, role), scheduler)
    pair = ChatModelPair(
        cast(ChatModel, engine), second, settings.llm_timeout, reply_tokens=settings.llm_max_tokens
    )
    pair.owns_second = not fallback
    return pair


def reasoner_for(settings: Settings, scheduler: Scheduler) -> Reasoner:
    """Build the reasoner that the settings name, paired with its fallback if it has one."""
    settings = reasoners_settings(settings)
    first: Reasoner = engine_for("reasoner", None, settings, scheduler)
    if not settings.reasoner_fallback:
        return first
    second = engine_for("reasoner", None, with_fallback_first(settings, "reasoner"), scheduler)
    return ReasonerPair(first, second, settings.reasoner_timeout)


def reasoners_settings(settings: Settings) -> Settings:
    """Return settings that name the chat model as the reasoner too, if it is to be both."""
    name = engine_name(settings, "llm")
    has_own = settings.reasoner or settings.reasoner_url or settings.reasoner_model
    is_capable = name != "llama" and name in installed("reasoner") and settings.llm_tools
    if not (
        settings.arrangement == "single" or (settings.arrangement == "auto" and is_capable and not has_own)
    ):
        return settings
    keeps_fallback = settings.reasoner_fallback and settings.arrangement == "auto"
    parts = [part for part in MODEL_SETTINGS if not (keeps_fallback and "fallback" in part)]
    same = {f"reasoner{part}": getattr(settings, f"llm{part}") for part in parts}
    if name != "llama" and not settings.reasoner_context_tokens:
        same["reasoner_context_tokens"] = settings.given_context_tokens
    return settings.changed(same, {f"reasoner{part}": settings.written_as(f"llm{part}") for part in parts})


def with_fallback_first(settings: Settings, role: str) -> Settings:
    """Return settings in which the fallback of `role`, "llm" or "reasoner", is the only model.

    Every setting of the first model is replaced, so that neither its key nor its options go to the second.
    """
    choice, model, key = (getattr(settings, f"{role}_fallback{part}") for part in ("", "_model", "_api_key"))
    url = choice if is_http(choice) else None
    name, named = (None, None) if url or choice == EMBEDDED else split_choice(choice)
    values = name, url, named or model, key, None, None, None
    fallback = settings.written_as(f"{role}_fallback")
    second = settings.changed(
        dict(zip((f"{role}{part}" for part in MODEL_SETTINGS), values, strict=True)),
        {
            f"{role}_url": fallback,
            f"{role}_model": fallback if named else settings.written_as(f"{role}_fallback_model"),
            f"{role}_api_key": settings.written_as(f"{role}_fallback_api_key"),
        },
    )
    options = dict(settings.engine_options)
    if (place := options_key(second, role)) == options_key(settings, role):
        options[place] = {}
    options[place] = options.get(place, {}) | options.get(f"{role}_fallback", {})
    return second.changed({"engine_options": options}, {})

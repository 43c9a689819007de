"""How much of a model's context a prompt may take, and whether an agent's instructions leave enough."""

from collections.abc import Sequence
from typing import TypeVar

from voice_server.agent import Agent
from voice_server.call.shelf import FOUND, NOTHING_FOUND
from voice_server.engines.engines import Engines
from voice_server.engines.fallback import Pair
from voice_server.engines.fitting import TurnTooLong, fitted, room_of
from voice_server.engines.protocols import ChatModel, Entry, Reasoner, ToolSpec
from voice_server.engines.tokens import tokens_of_message, tokens_of_text, tokens_of_tools
from voice_server.errors import VoiceServerError
from voice_server.languages import language_of
from voice_server.settings import Settings
from voice_server.tasks import prompts
from voice_server.tasks.toolbox import Toolbox, Toolsets

M = TypeVar("M", ChatModel, Reasoner)
TURN_TOKENS = 150  # about half a minute of speech
PASSAGES_TOKENS = 450
PASSAGES_OPENING = f"\n\n{FOUND.partition('{')[0]}"


def context_of(model: ChatModel, settings: Settings) -> int:
    """The setting if it was given, else the model's own size, else the setting's default."""
    own = getattr(model, "context_tokens", None)  # an author's engine need not subclass the protocol
    return settings.given_context_tokens or own or settings.llm_context_tokens


def prompt_budget(model: ChatModel, settings: Settings) -> int:
    return context_of(model, settings) - settings.llm_max_tokens


def fitted_prompt(messages: Sequence[Entry], tools: Sequence[ToolSpec], budget: int) -> list[Entry]:
    """A history's prompt, with room made for tools and passages. Raises if the caller's turn does not fit."""
    system, *talk = messages
    room = budget - tokens_of_message(system) - tokens_of_tools(tools)
    try:
        return [system, *fitted(talk, room, "llm_context_tokens")]
    except TurnTooLong:
        turn, has_passages, _ = talk[-1]["content"].rpartition(PASSAGES_OPENING)
        if not has_passages:
            raise
    talk[-1] = talk[-1] | {"content": f"{turn}\n\n{NOTHING_FOUND}"}
    return [system, *fitted(talk, room, "llm_context_tokens")]


async def check_instructions_fit(agent: Agent, engines: Engines, settings: Settings) -> None:
    """Raises if a model or its fallback would have no room for a turn and its reply."""
    for role, model in _with_fallback("chat model", engines.chat_model):
        _check_chat_model(agent, role, model, settings)
    if agent.tools:
        reasoner = await engines.add_tool_engines(settings)
        advises = settings.arrangement == "advise" and not reasoner.small
        check_tools_fit(Toolbox(agent, Toolsets(), small=reasoner.small, advises=advises), reasoner)


def check_tools_fit(toolbox: Toolbox, reasoner: Reasoner) -> None:
    """A toolset's tools count once it has been opened."""
    for role, model in _with_fallback("reasoner", reasoner):
        if (room := room_of(model, toolbox.system, toolbox.reasoners_specs)) < TURN_TOKENS:
            needed = model.context_tokens - room + TURN_TOKENS
            raise VoiceServerError(
                f"The agent's instructions and tools need about {needed:,} tokens, with room for a turn and "
                f"an answer, and the {role} has a context of {model.context_tokens:,}. Shorten them, or "
                "give the model more and set reasoner_context_tokens."
            )


def _check_chat_model(agent: Agent, role: str, model: ChatModel, settings: Settings) -> None:
    added = prompts.today(agent.timezone, with_time=True) + prompts.speak_in(language_of(agent.language))
    if agent.tools and not model.small:
        added += prompts.NO_TOOLS_OF_ITS_OWN
    needed = tokens_of_text(agent.instructions + added) + TURN_TOKENS + settings.llm_max_tokens
    if agent.documents and not model.small:
        needed += PASSAGES_TOKENS
    if needed > (context := context_of(model, settings)):
        raise VoiceServerError(
            f"The agent's instructions need about {needed:,} tokens, with room for a turn and a reply of "
            f"{settings.llm_max_tokens:,} (llm_max_tokens), and the {role} has a context of {context:,}. "
            "Shorten them, or give the model more and set llm_context_tokens."
        )


def _with_fallback(role: str, model: M) -> list[tuple[str, M]]:
    if isinstance(model, Pair):
        return [(role, model.first), (f"{role}'s fallback", model.second)]
    return [(role, model)]

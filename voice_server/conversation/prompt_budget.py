"""How much of the chat model's context a prompt may take, and fitting one into that."""

from collections.abc import Sequence

from voice_server.conversation.retriever import FOUND, NOTHING_FOUND
from voice_server.engines.fitting import TurnTooLong, fitted
from voice_server.engines.protocols import ChatModel, Entry, ToolSpec
from voice_server.engines.tokens import tokens_of_message, tokens_of_tools
from voice_server.settings import Settings

PASSAGES_OPENING = f"\n\n{FOUND.partition('{')[0]}"


def context_of(model: ChatModel, settings: Settings) -> int:
    """Return the setting if it was given, else the model's own size, else the setting's default."""
    own = getattr(model, "context_tokens", None)  # an author's engine need not subclass the protocol
    return settings.given_context_tokens or own or settings.llm_context_tokens


def prompt_budget(model: ChatModel, settings: Settings) -> int:
    return context_of(model, settings) - settings.llm_max_tokens


def fitted_prompt(messages: Sequence[Entry], tools: Sequence[ToolSpec], budget: int) -> list[Entry]:
    """Return a prompt with room made for tools and passages. Raises if the caller's turn does not fit."""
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

"""Functions that the client runs itself. The server only chooses them, so the guardian has no part."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from voice_server.call.prompt_budget import fitted_prompt, prompt_budget
from voice_server.engines.fitting import fitted_for
from voice_server.engines.protocols import Chat, Entry, Piece, Thought, ToolCall, ToolSpec
from voice_server.errors import EngineError

if TYPE_CHECKING:
    from voice_server.call.call import Call

SIGN_OF_LIFE_SECONDS = 0.5


@dataclass(frozen=True)
class ClientTools:
    specs: Sequence[ToolSpec] = ()
    required: bool = False
    # If given, there is one function, with no arguments, and these are the requests that it is for.
    topics: Sequence[ToolSpec] = ()

    def __contains__(self, call: ToolCall) -> bool:
        return any(spec.name == call.name for spec in self.specs)


def load_ahead(call: "Call") -> None:
    """A small chat model needs help to choose, from models that an agent with no tools has not loaded."""
    if call.client_tools.specs and call.engines.chat_model.small:
        call.engines.load_late(call.settings, with_reasoner=not call.client_tools.topics)


def pieces_for(call: "Call", chat: Chat, messages: Sequence[Entry]) -> AsyncGenerator[Piece]:
    """The fast model's reply, with any calls to the client's functions or, under `single`, the agent's."""
    own = call.desk.fast_models_tools if call.desk else ()
    budget = prompt_budget(call.engines.chat_model, call.settings)
    if call.client_tools.specs and call.engines.chat_model.small:
        return _with_help(call, chat, fitted_prompt(messages, (), budget))
    tools = [*own, *call.client_tools.specs]
    messages = fitted_prompt(messages, tools, budget)
    return chat.act(messages, tools) if tools else chat.reply(as_notes(messages))


async def _with_help(call: "Call", chat: Chat, messages: Sequence[Entry]) -> AsyncGenerator[Piece]:
    thinking = asyncio.create_task(_think(call, messages))
    try:
        while not (await asyncio.wait([thinking], timeout=SIGN_OF_LIFE_SECONDS))[0]:
            yield None
    finally:
        thinking.cancel()
    if thought := thinking.result():
        yield thought.text
        for wanted in thought.calls:
            yield wanted
    else:
        async with aclosing(chat.reply(as_notes(messages))) as pieces:
            async for piece in pieces:
                yield piece


async def _think(call: "Call", messages: Sequence[Entry]) -> Thought | None:
    """None leaves the reply to the chat model."""
    tools, engines, settings = call.client_tools, call.engines, call.settings
    try:
        async with asyncio.timeout(settings.reasoner_timeout):
            if messages[-1]["role"] != "tool" and not tools.required:
                router, text = await engines.late_router(settings), messages[-1]["content"]
                if not await router.needs_tools(text, messages[0]["content"], tools.topics or tools.specs):
                    return None
            if tools.topics:
                return Thought(calls=[ToolCall(tools.specs[0].name, "{}")])
            reasoner = await engines.late_reasoner(settings)
            return await reasoner.think(fitted_for(reasoner, messages, tools.specs), tools.specs)
    except TimeoutError:
        raise EngineError("The reasoner chose no function in time. It may still be downloading.") from None


def as_notes(messages: Sequence[Entry]) -> list[Entry]:
    """For a model that is offered no tools, and may not know their messages."""
    plain: list[Entry] = []
    for message in messages:
        role, text = message["role"], message["content"] or ""
        if role == "tool":
            role, text = "user", f"(A function gave: {text})"
        if plain and plain[-1]["role"] == role:
            plain[-1]["content"] += f" {text}"
        elif text or "tool_calls" not in message:
            plain.append({"role": role, "content": text})
    return plain

"""A pydantic-ai agent as the brain of a call.

pip install 'pydantic-ai-slim[openai]'
BRAIN_MODEL=openai:MODEL voice-server serve examples/own_agent.py
"""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import pydantic_ai
from pydantic_ai import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartEndEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    UserContent,
    UserPromptPart,
)

from voice_server import Agent, TurnContext

if not (MODEL := os.environ.get("BRAIN_MODEL")):
    raise SystemExit("Set BRAIN_MODEL to a pydantic-ai model, such as openai:MODEL or anthropic:MODEL.")
pydantic_ai.BANNER_ENABLED = False  # the banner brings a daily request for the newest version


@dataclass
class Shopping:
    items: list[str] = field(default_factory=list)


brain = pydantic_ai.Agent(MODEL, deps_type=Shopping)


@brain.tool
async def add_item(run: RunContext[Shopping], item: str) -> str:
    """Add one item to the shopping list."""
    run.deps.items.append(item)
    return f"Added {item}."


@brain.instructions
async def list_so_far(run: RunContext[Shopping]) -> str:
    # The history has only what was said and heard, so later turns learn from here what the tool has done.
    return f"On the list so far: {', '.join(run.deps.items) or 'nothing'}."


async def think(messages: list[dict[str, Any]], ctx: TurnContext[Shopping]) -> AsyncIterator[str]:
    """Yield the brain's answer to the last message, which holds the caller's turn and any notes."""
    system, *earlier, turn = messages
    # Unlike run_stream, this goes on after words that lead to a tool call, and it runs in a task of its own,
    # so an interruption can close this generator at any yield. That stops the model and the tool.
    async with brain.run_stream_events(
        as_content(turn),
        message_history=[as_message(message) for message in earlier],
        instructions=system["content"],
        deps=ctx.state,
    ) as events:
        async for event in events:
            match event:
                case PartStartEvent(part=TextPart(content=text)):
                    yield text
                case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                    yield text
                case PartEndEvent(part=TextPart()):
                    yield "\n"  # ends the sentence, so that it is said while the tool runs


def as_message(message: dict[str, Any]) -> ModelMessage:
    if message["role"] == "assistant":
        return ModelResponse([TextPart(message["content"])])
    return ModelRequest([UserPromptPart(as_content(message))])


def as_content(message: dict[str, Any]) -> str | list[UserContent]:
    """Convert a user's message. One with images has a list of parts, as in OpenAI's chat format."""
    if isinstance(content := message["content"], str):
        return content
    return [
        part["text"] if part["type"] == "text" else BinaryContent.from_data_uri(part["image_url"]["url"])
        for part in content
    ]


agent = Agent(
    "You keep the caller's shopping list. Answer in one or two short spoken sentences.",
    greeting="What do you need from the shops?",
    state=Shopping,
    llm=think,
)

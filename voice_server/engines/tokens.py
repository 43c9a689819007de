"""Estimates how many tokens a text takes of a model's context, without a tokeniser."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

BYTES_PER_TOKEN = 3  # on the safe side for English, about right for other scripts
TOKENS_PER_MESSAGE = 6
PICTURE_TOKENS = 800
ANSWER_TOKENS = 400  # kept free for a reasoner's thought


def tokens_of_text(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN


def tokens_of_message(message: Mapping[str, Any]) -> int:
    """Estimate the tokens of a message's text, its pictures and its tool calls' arguments."""
    if len(message) == 2 and isinstance(text := message.get("content"), str):  # most are only a role and text
        return tokens_of_text(text) + TOKENS_PER_MESSAGE
    content = message.get("content") or ""
    texts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    calls = [call["function"]["arguments"] for call in message.get("tool_calls", [])]
    pictures = PICTURE_TOKENS * count_pictures(message)
    return sum(map(tokens_of_text, texts + calls)) + pictures + TOKENS_PER_MESSAGE


def count_pictures(message: Mapping[str, Any]) -> int:
    """Count a message's pictures, whether they are beside its content or parts of it."""
    parts = content if isinstance(content := message.get("content"), list) else []
    return len(message.get("pictures", ())) + sum("image_url" in part for part in parts)


def tokens_of_tools(tools: Iterable[object]) -> int:
    return sum(tokens_of_text(json.dumps(vars(tool), ensure_ascii=False)) for tool in tools)


def cut_to(text: str, tokens: int) -> str:
    """Shorten a text to about `tokens`, with a note that says so. Never use it on a caller's words."""
    if tokens_of_text(text) <= tokens:
        return text
    mark = "... (the rest is left out)"
    room = max(tokens * BYTES_PER_TOKEN - len(mark), 0)
    return text.encode(errors="replace")[:room].decode(errors="ignore") + mark

"""How text is counted against a model's context, with no tokeniser at hand."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

BYTES_PER_TOKEN = 3  # on the safe side for English, about right for other scripts
TOKENS_PER_MESSAGE = 6
ANSWER_TOKENS = 400  # kept free for a reasoner's thought


def tokens_of_text(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN


def tokens_of_message(message: Mapping[str, Any]) -> int:
    """Its text and the arguments of its tool calls. Pictures are not counted."""
    content = message.get("content") or ""
    texts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    calls = [call["function"]["arguments"] for call in message.get("tool_calls", [])]
    return sum(map(tokens_of_text, texts + calls)) + TOKENS_PER_MESSAGE


def tokens_of_tools(tools: Iterable[object]) -> int:
    return sum(tokens_of_text(json.dumps(vars(tool), ensure_ascii=False)) for tool in tools)


def cut_to(text: str, tokens: int) -> str:
    """The start of a text, which says that the rest is missing. Never for a caller's words."""
    if tokens_of_text(text) <= tokens:
        return text
    mark = "... (the rest is left out)"
    room = max(tokens * BYTES_PER_TOKEN - len(mark), 0)
    return text.encode(errors="replace")[:room].decode(errors="ignore") + mark

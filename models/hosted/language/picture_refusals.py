"""Tells from a provider's error whether a request's pictures were the cause. No API has a code for that."""

import re
from collections.abc import Sequence

from voice_server.engines.entries import words_of
from voice_server.engines.protocols import Entry, ToolSpec

from ..account import ErrorAnswer

STATUSES = (400, 404, 413, 415, 422, 500, 501)  # llama.cpp and Ollama answer 500, and OpenRouter 404
ABOUT_PICTURES = re.compile(r"(?<![a-z])images?(?![a-z])")
_PICTURES = r"(images?|vision|multi-?modal)( inputs?| content)?"
# The sentence must end there, since "does not support images over 5 MB" is about one picture.
_END = r"(?=$|[.,]( |$)|[\"']| [-(]| (by|for|with|on) (this|the) (model|server))"
TEXT_ONLY = re.compile(
    "|".join(
        [
            r"image_url is only supported by certain models",  # OpenAI
            rf"(not|n't) support {_PICTURES}{_END}",  # OpenAI, Anthropic, Ollama, LM Studio
            rf"(image inputs?|vision) (is|are) not supported{_END}",  # llama.cpp
            r"image input (modality )?is not enabled",  # Gemini, Mistral
            r"is not a multi-?modal model|at most 0 image",  # vLLM
            r"no endpoints found that support image input",  # OpenRouter
            r"missing data required for image input",  # Ollama
            r"(unknown variant|unsupported content part type:) \W{0,2}image_url",  # DeepSeek, llama.cpp
            r"content'? must be a string",  # Groq
        ]
    )
)


def shows_text_only(error: ErrorAnswer, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> bool:
    """Return whether the error says that the model takes no picture at all.

    Some servers quote the request, so words that are in the prompt prove nothing.
    """
    if error.status not in STATUSES or not (found := TEXT_ONLY.search(_plain(error.words))):
        return False
    calls = (call["function"]["arguments"] for entry in entries for call in entry.get("tool_calls", []))
    return _letters(found[0]) not in _letters(" ".join([*map(words_of, entries), *calls, *map(str, tools)]))


def blames_pictures(error: ErrorAnswer) -> bool:
    """Return whether the error is about these pictures, such as their size or their number."""
    if error.status == 413:
        return True
    # A 404 names the model, which may well have "image" in its name.
    return (
        error.status in STATUSES and error.status != 404 and bool(ABOUT_PICTURES.search(_plain(error.words)))
    )


def _plain(text: str) -> str:
    return " ".join(text.lower().replace("’", "'").split())


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())

"""Turns what a tool returns or raises into text of a bounded length, with no secret in it.

An author's `__str__` or serialiser may be slow, so none of this belongs on the loop that moves audio.
"""

import inspect
import json
import traceback
from collections.abc import Callable, Coroutine
from typing import Any

from pydantic_core import to_jsonable_python

from voice_server.plain_text import without_surrogates
from voice_server.redaction import redacted
from voice_server.tasks.pruning import Pruned, free_gradually
from voice_server.tasks.trajectory import start_of

Scrub = Callable[[str], str]
LONGEST_SECRET = 4000  # so much is read past the cut, to know a secret that the cut goes through
LONGEST_MESSAGE, MOST_FRAMES, MOST_CAUSES = 2000, 40, 5  # of an exception in the log
MOST_LOOKED_AT = 4_000_000  # characters of a value, if its JSON leaves most of them out
LEFT_OUT = "... (more characters are left out)"


def giving_text(function: Callable[[], Any], limit: int, scrub: Scrub) -> Callable[[], Any]:
    """Wrap a tool's call, so that its result becomes text where the tool ran, and is freed there."""

    def text(result: list[Any]) -> str:
        words = "Done." if result[0] is None else text_of(result[0], limit, scrub)
        if words.endswith(LEFT_OUT):
            free_gradually(result)
        return words or "(empty)"

    async def awaited(running: Coroutine[Any, Any, Any]) -> str:
        return text([await running])

    async def call_async() -> str:
        return await awaited(function())

    def call() -> str | Coroutine[Any, Any, str]:
        result = [function()]
        return awaited(result[0]) if inspect.iscoroutine(result[0]) else text(result)

    return call_async if inspect.iscoroutinefunction(function) else call


def text_of(value: object, limit: int, scrub: Scrub) -> str:
    """Return a string as it is and any other value as JSON, cut to `limit` characters and a note."""
    room = limit + LONGEST_SECRET
    text, is_cut = (value[:room], len(value) > room) if isinstance(value, str) else _json_of(value, room)
    text = scrub(text)
    if is_cut:  # its end may be the start of a secret
        limit = max(min(limit, len(text) - LONGEST_SECRET), 0)
    return without_surrogates(start_of(text, limit) + LEFT_OUT if is_cut or len(text) > limit else text)


def message_of(error: BaseException, limit: int, scrub: Scrub) -> str:
    """Return an exception's text. If its arguments are large, they are cut before they are formatted."""
    arguments = error.args[0] if len(error.args) == 1 else error.args
    is_large = Pruned(arguments, limit + LONGEST_SECRET).is_cut
    return text_of(arguments if is_large else str(error), limit, scrub)


def traceback_of(error: BaseException, scrub: Scrub) -> str:
    """Return the tracebacks of an exception and of its causes, the earliest first, for the log."""
    parts: list[str] = []
    waiting = [error]
    while waiting and len(parts) < MOST_CAUSES:
        error = waiting.pop(0)
        frames = scrub("".join(traceback.format_tb(error.__traceback__, -MOST_FRAMES)))
        try:
            message = message_of(error, LONGEST_MESSAGE, lambda text: redacted(scrub(text)))
        except Exception:
            message = "(its message cannot be read)"
        parts.append(f"Traceback (most recent call last):\n{frames}{type(error).__name__}: {message}\n")
        waiting += error.exceptions[:MOST_CAUSES] if isinstance(error, BaseExceptionGroup) else []
        if (cause := error.__cause__ if error.__suppress_context__ else error.__context__) is not None:
            waiting.append(cause)
    return "\nThat led to:\n\n".join(reversed(parts))


def _json_of(value: object, room: int) -> tuple[str, bool]:
    """Return the first `room` characters of a value's JSON, and whether there are more."""
    pruned = Pruned(value, budget := room)
    text = _start_of_json(pruned, room)
    while pruned.is_cut and len(text) < room and budget < MOST_LOOKED_AT:  # much of it was hidden
        pruned = Pruned(value, budget := 4 * budget, pruned)
        text = _start_of_json(pruned, room)
    return text[:room], pruned.is_cut or len(text) > room


def _start_of_json(pruned: Pruned, room: int) -> str:
    plain = to_jsonable_python(
        pruned.value,
        exclude=pruned.exclude,
        fallback=lambda other: str(other)[: room + 1],
        bytes_mode="base64",
    )
    pieces, length = [], 0
    for piece in json.JSONEncoder(ensure_ascii=False).iterencode(plain):
        pieces.append(piece)
        if (length := length + len(piece)) > room:
            break
    return "".join(pieces)

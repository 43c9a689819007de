"""Checks the fields of an `Agent`, so that a mistake is raised on the line that makes it."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from voice_server import authors_files
from voice_server.engine_spec import EngineSpec
from voice_server.plain_text import without_surrogates
from voice_server.tools.tool import flattened

# Each role that an agent can choose the engine of, and a method that such an engine has.
CHOSEN_ROLES = {"recogniser": "open", "llm": "open", "synthesiser": "speak"}
HOOKS = {
    "on_start": ("ctx",),
    "on_turn": ("text", "ctx"),
    "on_reply": ("sentence", "ctx"),
    "on_message": ("name", "data", "ctx"),
    "on_event": ("event", "ctx"),
    "on_end": ("ended",),
    "floor_policy": ("floor",),
}
OPTIONAL_TEXTS = ("voice", "timezone", "greeting", "idle_prompt", "idle_goodbye", "time_up_goodbye")
RANGES = {"eagerness": (0, 1), "silence_timeout": (0.1, 60), "longest_turn": (5, 3600), "speed": (0.5, 2)}
CHOICES = {"client_instructions": ("ignore", "append", "replace"), "turns": ("auto", "manual")}
LONGEST_HISTORY = 2000  # messages


def checked_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Raise `TypeError` or `ValueError` for a bad field. Return those that are kept in another form."""
    _check_plain_values(fields)
    _check_functions(fields)
    zone, folder, sound = fields["timezone"], fields["documents"], fields["thinking_sound"]
    return {role: _engine(role, fields[role]) for role in CHOSEN_ROLES} | {
        "tools": flattened(fields["tools"]),
        "vocabulary": _pronunciations(fields["vocabulary"]),
        "history": _messages(fields["history"]),
        "timezone": zone and _zone_name(zone),
        "documents": folder and authors_files.find(folder, "folder", "documents"),
        "thinking_sound": sound and authors_files.find(sound, "file", "thinking_sound"),
    }


def is_llm_function(llm: object) -> bool:
    return _is_written_as(inspect.isasyncgenfunction, llm, ("messages", "ctx"))


def _check_plain_values(fields: Mapping[str, Any]) -> None:
    for name in ("instructions", "language", "name", *OPTIONAL_TEXTS):
        if not isinstance(value := fields[name], str) and not (value is None and name in OPTIONAL_TEXTS):
            raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    if not isinstance(fields["tools"], list | tuple):
        raise TypeError(f"tools must be a list, not {type(fields['tools']).__name__}")
    if not isinstance(fields["speculate"], bool):
        raise TypeError(f"speculate must be True or False, not {fields['speculate']!r}")
    for name in ("idle_timeout", "max_seconds"):
        if (value := fields[name]) is not None and not (
            isinstance(value, int | float) and 0 < value < math.inf
        ):
            raise ValueError(f"{name} must be a number of seconds above 0, not {value!r}")
    for name, (least, most) in RANGES.items():
        is_left_out = (value := fields[name]) is None and name != "speed"
        if not is_left_out and not (isinstance(value, int | float) and least <= value <= most):
            raise ValueError(f"{name} must be a number from {least} to {most}, not {value!r}")
    for name, (*others, last) in CHOICES.items():
        if fields[name] not in CHOICES[name]:
            raise ValueError(f'''{name} must be "{'", "'.join(others)}" or "{last}"''')
    if not re.fullmatch(r"(?i)auto|[a-z]{2,3}([-_]\w+)*", language := fields["language"]):
        raise ValueError(f'language must be a code such as "en" or "de-AT", not {language!r}')


def _check_functions(fields: Mapping[str, Any]) -> None:
    for name, parameters in HOOKS.items():
        if fields[name] is not None and not _is_written_as(
            inspect.iscoroutinefunction, fields[name], parameters
        ):
            raise TypeError(f"{name} must be written as `async def {name}({', '.join(parameters)})`")
    if not callable(fields["state"]):
        raise TypeError("state must be a class or a function that makes a call's state")
    if fields["floor_policy"] and (fields["on_reply"] or is_llm_function(fields["llm"])):
        raise ValueError("floor_policy makes its own replies, so it takes no on_reply and no function as llm")


def _is_written_as(is_kind: Callable[[object], bool], function: Any, parameters: Sequence[str]) -> bool:
    if not callable(function) or not (is_kind(function) or is_kind(type(function).__call__)):
        return False
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        return False
    return True


def _messages(history: object) -> tuple[dict[str, str], ...]:
    if not isinstance(history, list | tuple):
        raise TypeError(f"history must be a list, not {type(history).__name__}")
    if len(history) > LONGEST_HISTORY:
        raise ValueError(
            f"history has {len(history):,} messages. Give the newest {LONGEST_HISTORY:,} at most"
        )
    for index, message in enumerate(history):
        match message:
            case {"role": "user" | "assistant", "content": str()}:
                pass
            case _:
                raise ValueError(
                    f'history[{index}] needs a "role" of "user" or "assistant", and text as "content"'
                )
    said = ((each["role"], without_surrogates(each["content"].strip())) for each in history)
    return tuple({"role": role, "content": text} for role, text in said if text)


def _engine(role: str, given: object) -> object:
    if isinstance(given, str):
        return EngineSpec(given)
    if isinstance(given, EngineSpec) and given.named and given.model and role != "synthesiser":
        raise ValueError(f"{role} names two models: {given.named} and {given.model}")
    is_engine = not isinstance(given, type) and hasattr(given, "start") and hasattr(given, CHOSEN_ROLES[role])
    if role == "llm" and not is_engine and callable(given) and not isinstance(given, type):
        if not is_llm_function(given):
            raise TypeError("a function as llm must be `async def llm(messages, ctx)`, and `yield` its text")
    elif not (is_engine or isinstance(given, EngineSpec | None)):
        raise TypeError(
            f'{role} must be "ENGINE/NAME", an EngineSpec or an engine, not {type(given).__name__}'
        )
    return given


def _pronunciations(vocabulary: object) -> dict[str, str | None]:
    words = dict.fromkeys(vocabulary) if isinstance(vocabulary, list | tuple | set) else vocabulary
    if not isinstance(words, Mapping) or not all(
        isinstance(word, str) and word.strip() and isinstance(said, str | None)
        for word, said in words.items()
    ):
        raise TypeError("vocabulary must be a list of words, or a mapping from each to how it is said")
    return dict(words)


@cache
def _zone_name(given: str) -> str:
    plain = given.strip().replace(" ", "_").lower()
    if not (name := next((name for name in available_timezones() if name.lower() == plain), None)):
        raise ValueError(f'timezone must be a name such as "Europe/London", not {given!r}')
    return name

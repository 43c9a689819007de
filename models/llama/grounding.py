"""Detects values that a small model has made up, as it would an order number sooner than ask for one."""

import json
import re
from collections.abc import Sequence

from num2words import num2words

from voice_server.engines.protocols import Entry, Thought, ToolSpec

# These are never worked out, only copied from what was said or found.
COPIED = re.compile(
    r"(^|_)(id|number|no|reference|room|\w*name|city|town|email|phone|account|user|customer)$"
)
DIGITS = {num2words(number): str(number) for number in (*range(20), *range(20, 100, 10))}
OTHER_AMOUNTS = re.compile(
    r"\b(hundred|thousand|half|quarter|couple|dozen|noon|midnight|an? (second|minute|hour|day|week))\b"
)


def made_up(thought: Thought, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> str | None:
    """Return the name of an argument that has no source in the conversation, if the first call has one."""
    if not thought.calls:
        return None
    call = thought.calls[0]
    required = next(tool.parameters.get("required", []) for tool in tools if tool.name == call.name)
    known = " ".join(entry["content"] for entry in entries if entry["role"] in ("user", "tool")).lower()
    spelled = "".join(DIGITS.get(word, "") for word in re.findall(r"[a-z]+", known))
    has_amount = spelled or re.search(r"\d", known) or OTHER_AMOUNTS.search(known)
    for name, value in json.loads(call.arguments).items():
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            continue
        if COPIED.search(name.lower()):
            if not _occurs(str(value).lower(), re.sub(r"[\W_]", "", known), spelled):
                return str(name)
        elif name in required and not isinstance(value, str) and not has_amount:
            return str(name)
    return None


def has_new_number(text: str, entries: Sequence[Entry]) -> bool:
    """Return whether a text has a number that none of the entries has."""
    known = " ".join(entry["content"] or "" for entry in entries)
    return not set(re.findall(r"\d+", text)) <= set(re.findall(r"\d+", known))


def _occurs(value: str, letters: str, spelled: str) -> bool:
    """Return whether every part of a value was said, in letters or as spelled digits.

    Zeros are left out of a spelled number, since "four hundred and two" has none.
    """
    parts = re.findall(r"[^\W\d_]+|\d+", value)
    bare = spelled.replace("0", "")
    return bool(parts) and all(part in letters or (part.replace("0", "") or "0") in bare for part in parts)

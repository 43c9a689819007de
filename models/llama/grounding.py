"""A small model makes up an order number sooner than ask for one. This finds such arguments."""

import json
import re
from collections.abc import Sequence

from voice_server.engines.protocols import Entry, ToolCall

# These are never worked out, only copied from what was said or found.
COPIED = re.compile(
    r"(^|_)(id|number|no|reference|room|\w*name|city|town|email|phone|account|user|customer)$"
)
NUMBER_WORD = re.compile(
    r"\b(zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty"
    r"|hundred|thousand|half|quarter|couple|dozen|noon|midnight|an? (second|minute|hour|day|week))\b"
)


def made_up(call: ToolCall, entries: Sequence[Entry], required: Sequence[str]) -> str | None:
    """The name of an argument that has no source in the conversation."""
    known = " ".join(entry["content"] for entry in entries if entry["role"] != "assistant").lower()
    spelled = bool(NUMBER_WORD.search(known))
    for name, value in json.loads(call.arguments).items():
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            continue
        parts = re.findall(r"[^\W\d_]+|\d+", str(value).lower())
        if COPIED.search(name.lower()):
            missing = [part for part in parts if part not in re.sub(r"[\W_]", "", known)]
            if not parts or any(not (spelled and part.isdigit()) for part in missing):
                return str(name)
        elif name in required and not isinstance(value, str) and not (spelled or re.search(r"\d", known)):
            return str(name)
    return None

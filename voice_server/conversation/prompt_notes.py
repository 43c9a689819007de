"""Writes notes into a finished prompt."""

from collections.abc import Iterable, Sequence

from voice_server.engines.protocols import Entry


def with_notes(prompt: list[Entry], notes: Iterable[str]) -> list[Entry]:
    """Add notes after the caller's last words, so that the model's cache of the rest stays good."""
    last = max(at for at, entry in enumerate(prompt) if entry["role"] == "user")
    noted = prompt[last] | {"content": "\n\n".join(filter(None, [prompt[last]["content"], *notes]))}
    return [*prompt[:last], noted, *prompt[last + 1 :]]


def as_notes(messages: Sequence[Entry]) -> list[Entry]:
    """Rewrite tool messages as notes, for a model that is offered no tools and may not know them."""
    plain: list[Entry] = []
    for message in messages:
        role, text = message["role"], message["content"] or ""
        if role == "tool":
            role, text = "user", f"(A function gave: {text})"
        if plain and plain[-1]["role"] == role:
            plain[-1]["content"] += f" {text}"
        elif text or "tool_calls" not in message:
            plain.append({"role": role, "content": text})
        if pictures := message.get("pictures"):
            plain[-1]["pictures"] = [*plain[-1].get("pictures", ()), *pictures]
    return plain

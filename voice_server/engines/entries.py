"""Writes tool calls and pictures into a prompt's entries, and takes makers' opaque data out of them."""

import base64
from collections.abc import Iterable
from typing import Any

from voice_server.engines.protocols import Entry, Opaque, ToolCall


def call_entry(call: ToolCall) -> Entry:
    """Return a call as an item of an entry's `tool_calls`."""
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function} | opaque_field(call.opaque)


def opaque_field(opaque: Opaque) -> Entry:
    return {"opaque": opaque} if opaque else {}


def without_opaque(entry: Entry) -> Entry:
    """Return a copy of an entry without the opaque data that it or its calls have."""
    kept = {key: value for key, value in entry.items() if key != "opaque"}
    if "tool_calls" in kept:
        kept["tool_calls"] = [without_opaque(call) for call in kept["tool_calls"]]
    return kept


def with_pictures(text: str, jpegs: Iterable[bytes]) -> str | list[dict[str, Any]]:
    """Return the content of a chat message with this text and these pictures."""
    urls = [f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" for jpeg in jpegs if jpeg]
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"type": "text", "text": text}, *pictures] if pictures else text


def with_picture_parts(entry: Entry) -> Entry:
    """Return an entry in OpenAI's form: any JPEGs in its "pictures" become parts of its content."""
    if "pictures" not in entry:
        return entry
    kept = {key: value for key, value in entry.items() if key != "pictures"}
    return kept | {"content": with_pictures(entry["content"], entry["pictures"])}


def words_of(entry: Entry) -> str:
    """Return the text of an entry, whose content may be a list of parts."""
    content = entry.get("content") or ""
    return content if isinstance(content, str) else " ".join(p["text"] for p in content if "text" in p)

"""Puts tool calls together from a stream's pieces, which every server cuts in its own way."""

import json
from typing import Any

from voice_server.engines.protocols import ToolCall, ToolSpec


class StreamedCalls:
    def __init__(self) -> None:
        self._calls: list[dict[str, str]] = []
        self._by_index: dict[object, dict[str, str]] = {}

    def add(self, piece: dict[str, Any]) -> None:
        function, index, given_id = piece.get("function") or {}, piece.get("index"), piece.get("id") or ""
        call = self._by_index.get(index)
        # Some servers give all calls one index, or none. A new id with a name is then a new call.
        if call is None or (function.get("name") and call["name"] and given_id not in ("", call["id"])):
            call = self._by_index[index] = {"id": "", "name": "", "arguments": ""}
            self._calls.append(call)
        call["id"] = call["id"] or str(given_id)
        if (name := function.get("name") or "") != call["name"]:  # some repeat it in every piece
            call["name"] += name
        arguments = function.get("arguments") or ""
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def whole(self) -> list[ToolCall]:
        return [ToolCall(**call) for call in self._calls if call["name"]]


def offered(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}

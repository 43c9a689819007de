"""A fake reasoner and a fake router, for testing an agent with tools."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from voice_server.engines import protocols
from voice_server.engines.protocols import Entry, Thought, ToolCall, ToolSpec

Step = str | ToolCall | Sequence[ToolCall] | Exception


def use(tool: str, /, **arguments: Any) -> ToolCall:
    """Return a `FakeReasoner` step in which the model calls `tool`."""
    return ToolCall(tool, json.dumps(arguments))


@dataclass
class FakeReasoner(protocols.Reasoner):
    """A reasoner that answers with its `steps` in order, and then with the last tool result.

    A request that is cancelled uses up no step. Like a real API, it refuses a prompt in which calls and
    results do not pair up.
    """

    steps: Sequence[Step] = ()
    delay: float = 2.0
    small: bool = False
    verdicts: list[Any] = field(default_factory=list)  # for the risk review, in order; the last is repeated
    prompts: list[list[Entry]] = field(default_factory=list)
    _taken: int = 0

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        self.prompts.append(list(entries))
        check_pairing(entries)
        await asyncio.sleep(self.delay)
        results = [entry["content"] for entry in entries if entry["role"] == "tool"]
        step = self.steps[self._taken] if self._taken < len(self.steps) else "".join(results[-1:])
        self._taken += 1
        if isinstance(step, Exception):
            raise step
        if isinstance(step, str):
            return Thought(step)
        return Thought(calls=[step] if isinstance(step, ToolCall) else step)

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        await asyncio.sleep(self.delay / 2)
        verdict = self.verdicts.pop(0) if len(self.verdicts) > 1 else self.verdicts[0]
        if isinstance(verdict, Exception):
            raise verdict
        return verdict


class FakeRouter(protocols.Router):
    """A router for which a turn needs tools if it contains a word of a tool's name."""

    async def needs_tools(self, text: str, instructions: str, tools: Sequence[ToolSpec]) -> bool:
        names = {word for tool in tools for word in re.split("[_-]", tool.name.lower()) if len(word) > 2}
        return not names.isdisjoint(re.findall(r"\w+", text.lower()))


def check_pairing(entries: Sequence[Entry]) -> None:
    """Raise `ValueError` unless each tool call has its result and the roles alternate, as APIs require."""
    awaited: list[str] = []
    for before, entry in zip([{"role": ""}, *entries], entries, strict=False):
        if entry["role"] == "tool":
            if not awaited or awaited.pop(0) != entry["tool_call_id"]:
                raise ValueError("a result does not answer the next open call")
        elif awaited:
            raise ValueError("a call has no result")
        elif entry["role"] == before["role"]:
            raise ValueError(f"two {entry['role']} messages follow each other")
        else:
            awaited = [call["id"] for call in entry.get("tool_calls", [])]
    if awaited or entries[-1]["role"] == "assistant":
        raise ValueError("the prompt ends with the assistant")

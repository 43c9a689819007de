"""A stand-in for a hosted chat model: set text at a set pace, and a record of what it was asked."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import Any

from . import script
from .streaming_handler import StreamingHandler

FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND = 0.25, 80
Request = Mapping[str, Any]
ChooseTool = Callable[[Request], str | None]


@dataclass
class ScriptedChat:
    """What the scripted model answers next, and what it has been asked."""

    reply: str = script.SHORT_REPLY
    not_before: float = 0.0  # no token is sent before this time
    requests: int = 0
    messages: Sequence[Mapping[str, Any]] = ()  # of the newest request

    @property
    def last_turn(self) -> str:
        """The newest run of the caller's messages, since an agent may send one turn as several."""

        def is_callers(message: Mapping[str, Any]) -> bool:
            return message.get("role") == "user" and isinstance(message.get("content"), str)

        newest_first = dropwhile(lambda message: not is_callers(message), reversed(self.messages))
        return " ".join(reversed([message["content"] for message in takewhile(is_callers, newest_first)]))


class ChatHandler(StreamingHandler):
    """Answers OpenAI's chat completions as a `ScriptedChat` directs."""

    def __init__(self, chat: ScriptedChat, choose_tool: ChooseTool, *connection: Any) -> None:
        self._chat, self._choose_tool = chat, choose_tool
        super().__init__(*connection)

    def answer(self, request: dict[str, Any], arrived: float) -> None:
        chat = self._chat
        chat.messages = request["messages"]
        chat.requests += 1
        due = max(arrived + FIRST_TOKEN_SECONDS, chat.not_before)
        message: dict[str, Any]
        if name := self._choose_tool(request):
            function = {"name": name, "arguments": "{}"}
            message = {
                "tool_calls": [{"index": 0, "id": "scripted", "type": "function", "function": function}]
            }
            deltas = [message]
        else:
            message = {"content": chat.reply}
            deltas = [{"content": token} for token in re.findall(r"\s*\w+|\s*\S", message["content"])]
        if request.get("stream"):
            chunks = [_completion("delta", delta, None) for delta in deltas] + [
                _completion("delta", {}, "stop")
            ]
            events = [b"data: %b\n\n" % chunk for chunk in chunks]
            events[-1] += b"data: [DONE]\n\n"
            self.stream("text/event-stream", events, due, 1 / TOKENS_PER_SECOND)
        else:
            whole = _completion("message", {"role": "assistant"} | message, "stop")
            self.stream("application/json", [whole], due + len(deltas) / TOKENS_PER_SECOND, 0)


def _completion(part: str, content: dict[str, Any], finish_reason: str | None) -> bytes:
    kind = "chat.completion.chunk" if part == "delta" else "chat.completion"
    choice = {"index": 0, part: content, "finish_reason": finish_reason}
    head = {"id": "scripted", "object": kind, "created": 0, "model": "scripted"}
    return json.dumps(head | {"choices": [choice]}).encode()

"""Lines for a terminal, and a call's events as such lines."""

import json
import sys
from typing import Any

from voice_server.plain_text import one_line


def print_line(text: str) -> None:
    print(one_line(text), flush=True)


def warn(message: str) -> None:
    print(one_line(message), file=sys.stderr)


def describe(event: dict[str, Any]) -> str | None:
    match event:
        case {"type": "turn_ended", "text": text}:
            return f"Caller: {text}"
        case {"type": "reply_ended", "heard": heard, "cut": cut} if heard:
            return f"Agent:  {heard}{' [interrupted]' * cut}"
        case {"type": "turn_timing", "gap_ms": gap, "stages": stages}:
            parts = ", ".join(f"{name.replace('_', ' ')} {ms:.0f}" for name, ms in stages.items())
            return f"        gap {gap:.0f} ms: {parts}"
        case {"type": "tool_started", "tool": tool, "arguments": arguments}:
            return f"Tool:   {tool} {json.dumps(arguments, ensure_ascii=False)}"
        case {"type": "tool_ended", "tool": tool, "outcome": outcome} if outcome != "done":
            return f"        {tool}: {outcome}"
        case {"type": "screen_step", "text": text, "outcome": outcome} if outcome != "done":
            return f"        {text}: {outcome}"
        case {"type": "task_progress", "text": text} if text:
            return f"        {text}"
        case {"type": "text_shown", "text": text}:
            return f"Shown:  {text}"
        case {"type": "retrieved", "sources": [best, *_]}:
            return f"        from {best}"
        case {"type": "transfer_started", "to": destination}:
            return f"        transferring to {destination}"
        case {"type": "error", "source": source, "message": message}:
            return f"Error in {source}: {message}"
        case {"type": "call_ended", "reason": reason}:
            return f"The call ended: {reason}"
    return None

"""The commands' output: terminal lines, a call's events as such lines, and private files."""

import json
import os
import stat
import sys
from pathlib import Path
from typing import Any

from voice_server.plain_text import one_line


def print_line(text: str) -> None:
    """Print text as one line, without control characters."""
    print(one_line(text), flush=True)


def warn(message: str) -> None:
    print(one_line(message), file=sys.stderr)


def describe(event: dict[str, Any]) -> str | None:
    """Return a line that shows an event to a person, or None if the event is not worth one."""
    match event:
        case {"type": "turn_ended", "text": text}:
            return f"Caller: {text}"
        case {"type": "reply_ended", "heard": heard, "cut": cut} if heard:
            return f"Agent:  {heard}{' [interrupted]' * cut}"
        case {"type": "turn_timing", "gap_ms": gap, "stages": stages}:
            parts = ", ".join(f"{name.replace('_', ' ')} {ms:.0f}" for name, ms in stages.items())
            return f"        gap {gap:.0f} ms: {parts}"
        case {"type": "tool_started", "tool": tool, "arguments": arguments}:
            return f"Tool:   {tool} {json.dumps(arguments, ensure_ascii=False) if arguments else ''}".rstrip()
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
            return f"        transferring to {destination or 'another line'}"
        case {"type": "error", "source": source, "message": message}:
            return f"Error in {source}: {message}"
        case {"type": "call_ended", "reason": reason}:
            return f"The call ended: {reason}"
    return None


def write_private(path: Path, data: bytes) -> None:
    """Write a file that only its owner can read, even if it existed, since it holds callers' words."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # and not a pipe or a device
            path.chmod(0o600)
            file.truncate()
        file.write(data)

"""Tools that an author can opt into: each item goes in `Agent(tools=[...])`."""

from voice_server.builtin.conversation import ask_caller, show_text, speak, subtask, timers
from voice_server.builtin.files import workspace
from voice_server.builtin.mcp import mcp_server
from voice_server.builtin.sandbox import sandbox
from voice_server.builtin.web import web
from voice_server.builtin.webhook import webhook

__all__ = [
    "ask_caller",
    "mcp_server",
    "sandbox",
    "show_text",
    "speak",
    "subtask",
    "timers",
    "web",
    "webhook",
    "workspace",
]

"""An open voice agent server. An agent file needs only `Agent`, and `tool` if it has tools."""

from voice_server.agent import Agent
from voice_server.call_info import CallInfo, EndedCall
from voice_server.contexts import OpenFloor, TurnContext
from voice_server.engine_spec import EngineSpec
from voice_server.errors import CallRefused
from voice_server.tools.call_control import CallError
from voice_server.tools.context import ToolContext
from voice_server.tools.tool import ToolError, tool
from voice_server.turn_audio import TurnAudio

__all__ = [
    "Agent",
    "CallError",
    "CallInfo",
    "CallRefused",
    "EndedCall",
    "EngineSpec",
    "OpenFloor",
    "ToolContext",
    "ToolError",
    "TurnAudio",
    "TurnContext",
    "tool",
]

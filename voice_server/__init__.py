"""An open voice agent server. An agent file needs only `Agent`."""

from voice_server.agent import Agent, TurnContext

__all__ = ["Agent", "TurnContext"]

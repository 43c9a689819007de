"""The agent that the benchmark serves unless it is given one. It has a long reply, to be talked over."""

import re
from importlib import import_module

from voice_server import Agent, TurnContext

script = import_module("voice_server.benchmarks.script")  # an agent file has no package to be relative to


async def on_turn(text: str, ctx: TurnContext) -> str | None:
    return script.LONG_REPLY if re.search(script.LONG_REPLY_CUE, text) else None


agent = Agent("You are a friendly voice assistant. Answer in one short spoken sentence.", on_turn=on_turn)

"""`examples/hello.py` with every hook set and instant, to measure what hooks add to the gap."""

import runpy
from dataclasses import replace
from pathlib import Path

from voice_server import Agent, TurnContext


async def nothing(*_: object) -> None:
    return


async def unchanged(sentence: str, ctx: TurnContext) -> str:
    return sentence


hello: Agent = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "hello.py"))["agent"]
agent = replace(
    hello,
    on_start=nothing,
    on_turn=nothing,
    on_reply=unchanged,
    on_message=nothing,
    on_event=nothing,
    on_end=nothing,
)

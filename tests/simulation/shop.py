"""The agent of the simulation. Its tools keep their own record of what they have done."""

import re
from collections import Counter
from itertools import product
from typing import NamedTuple

from voice_server import Agent, ToolContext, tool
from voice_server.builtin import timers
from voice_server.testing import use

VERBS = ("track", "refund", "refund", "ship", "survey", "remind", "postpone")
# Each request names an order that no other does, so whatever happens to an order has one cause.
ORDERS = [f"z{''.join(letters)}o" for letters in product("aeiou", "bdklmnprst", "aiu", "lmn")]
REQUEST = re.compile(rf"\b({'|'.join(VERBS)}) (z[a-z]{{4}}o)\b")
POSTPONED = re.compile(r"deliver (\w+)")  # the whole request of a timer's task
QUESTION = "Send back {order}?"
HOOKS = ("on_start", "on_turn", "on_reply", "on_event", "on_end")


class Effect(NamedTuple):
    tool: str
    order: str
    task: str
    call: str | None
    at: float


def call_for(verb, order):
    """Return the tool call that a request asks for."""
    seconds = 1 + ORDERS.index(order) % 12
    if verb == "remind":
        return use("set_timer", after=seconds, unit="seconds", reminder=f"collect {order}")
    if verb == "postpone":
        return use("do_later", after=seconds, unit="seconds", request=f"deliver {order}")
    return use(verb, order=order)


class Shop:
    def __init__(self, faults, now):
        self.effects, self.ended = [], Counter()  # the second by call
        self._faults, self._now, chance = faults, now, faults.stream("agent")
        self.agent = Agent(
            "Be brief.",
            tools=[*self._tools(), *timers(work=True)],
            greeting=chance.choice([None, None, "Hello there."]),
            speculate=chance.random() < 0.8,
            **{hook: getattr(self, hook) for hook in HOOKS if chance.random() < 0.3},
        )

    def _tools(self):
        async def act(name, order, ctx):
            self.effects.append(Effect(name, order, ctx.task_id, ctx.call_id, self._now()))
            await self._faults.work(
                "tool", self._faults.stream("tools").choice([0.05, 0.5, 2]), rates=(0, 0.3)
            )
            return f"Order {order} is fine."

        @tool(read_only=True, timeout=6)
        async def track(order: str, ctx: ToolContext) -> str:
            """Look up an order."""
            ctx.progress("Looking.")
            return await act("track", order, ctx)

        @tool(confirm=QUESTION, timeout=6)
        async def refund(order: str, ctx: ToolContext) -> str:
            """Send money back."""
            return await act("refund", order, ctx)

        @tool(timeout=6)
        async def ship(order: str, ctx: ToolContext) -> str:
            """Send an order out."""
            return await act("ship", order, ctx)

        @tool(read_only=True, timeout=6)
        async def survey(order: str, ctx: ToolContext) -> str:
            """Ask how an order was."""
            return "Thank you." if await ctx.ask("How was it?") else "Never mind."

        return track, refund, ship, survey

    async def on_start(self, ctx):
        await self._faults.work("hook", 0.05)

    async def on_turn(self, text, ctx):
        await self._faults.work("hook", 0.05)
        return "Good day." if text == "hello." else None

    async def on_reply(self, sentence, ctx):
        await self._faults.work("hook", 0.02)
        return sentence

    async def on_event(self, event, ctx):
        await self._faults.work("on_event", 0, rates=(0, 0.02))

    async def on_end(self, ended):
        self.ended[ended.call_id] += 1
        await self._faults.work("hook", 0.05)

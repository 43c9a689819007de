"""A small agent with tools, for the tests on the virtual clock."""

import asyncio

from voice_server import Agent, ToolContext, tool
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use

LOOK_UP = use("order_status", order="red")
REFUND = use("refund", order="red", amount="ten")
QUESTION = "Refund ten on the red order?"


class Shop:
    def __init__(self, seconds=10, tools=(), **options):
        self.ran = []

        @tool(read_only=True)
        async def order_status(order: str, ctx: ToolContext) -> str:
            """Look up an order."""
            ctx.progress("The warehouse is slow.")
            await asyncio.sleep(seconds)
            self.ran.append(order)
            return f"The {order} order arrives on Tuesday morning."

        @tool(confirm="Refund {amount} on the {order} order?")
        async def refund(order: str, amount: str) -> str:
            """Send money back."""
            await asyncio.sleep(seconds)
            self.ran.append(f"refund {amount}")
            return f"Refunded {amount}."

        self.agent = Agent("Be brief.", tools=[order_status, refund, *tools], **options)

    def call(self, *steps, **options):
        self.reasoner = options.setdefault("reasoner", FakeReasoner(steps))
        self.chat = options.setdefault("chat_model", FakeChatModel(["We close at six."]))
        return simulate(self.agent, **options)


async def until(caller, kind, count=1):
    async with asyncio.timeout(200):
        while len(caller.events(kind)) < count:
            await asyncio.sleep(0.02)
    return caller.events(kind)[count - 1]


async def hearing(caller, words):
    async with asyncio.timeout(200):
        while words not in "".join(event.text for event in caller.events("words_heard")):
            await asyncio.sleep(0.02)


def statuses(caller):
    return list({event.task: event.status for event in caller.events("task")}.values())

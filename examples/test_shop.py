"""Conversation tests for the shop: `pytest examples`."""

import asyncio
from pathlib import Path

import pytest
import shop

from voice_server.testing import FakeReasoner, live, run, simulate, use


@pytest.fixture(autouse=True)
def fresh_database(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(shop, "DATABASE", tmp_path / "shop.db")


def test_a_refund_waits_for_a_yes() -> None:
    """Scripted models and a virtual clock: instant."""

    async def conversation() -> None:
        reasoner = FakeReasoner([use("refund", order_id=412, amount=20)])
        async with simulate(shop.agent, reasoner=reasoner) as caller:
            await caller.ask("I want a refund.", typed=True)
            assert (await caller.wait()).startswith("Refund twenty dollars")
            assert caller.tools_run == []
            await caller.ask("Yes.", typed=True)
            await caller.wait()
            assert caller.tools_run == [("refund", {"order_id": 412, "amount": 20})]

    run(conversation())


def test_a_caller_can_talk_over_the_greeting_and_ask_for_stock() -> None:
    """The real models, through real audio."""

    async def conversation() -> None:
        async with live(shop.agent) as caller:
            await caller.interrupt("Sorry, do you have any helmets in stock?", after=0.3)
            assert "14 helmets" in await caller.wait()
            assert caller.tools_run == [("check_stock", {"product": "helmet"})]

    asyncio.run(conversation())

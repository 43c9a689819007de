"""Conversation tests for the clinic: `pytest examples`. They take no time, and need no model."""

import asyncio
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import clinic
import pytest

from voice_server import CallInfo
from voice_server.testing import Caller, FakeChatModel, FakeReasoner, run, simulate, use

ANN, BOB = "+12025550101", "+12025550102"
DAY = date.today() + timedelta(14 - date.today().weekday())  # a Monday
SAID = f"{DAY:%B} {DAY.day}"


@pytest.fixture(autouse=True)
def fresh_database(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(clinic, "DATABASE", tmp_path / "clinic.db")
    for phone, name in ((ANN, "Ann Lee"), (BOB, "Bob Ray")):
        clinic.one("INSERT INTO patients VALUES (?, ?, '1980-03-05')", phone, name)


def ring(number: str | None, *tools: str) -> AbstractAsyncContextManager[Caller]:
    reasoner, model = FakeReasoner([use(name) for name in tools]), FakeChatModel(small=True)
    call = CallInfo("sip", from_number=number)
    return simulate(clinic.agent, call=call, reasoner=reasoner, chat_model=model, allowed_destinations="100")


async def say(caller: Caller, *turns: str) -> str:
    """Returns the agent's last words."""
    for text in turns:
        await caller.wait()
        await caller.ask(text, typed=True)
    await caller.wait()
    return caller.history[-1]["content"]


def booked(conversation: Coroutine[Any, Any, None]) -> list[tuple[str, str]]:
    run(conversation)
    with clinic.database() as db:
        return db.execute("SELECT * FROM appointments ORDER BY starts").fetchall()


def test_a_known_patient_books_moves_and_cancels() -> None:
    async def conversation() -> None:
        async with ring(ANN, "book_appointment", "move_appointment", "cancel_appointment") as caller:
            assert (await caller.wait()) == "Riverside Clinic, how can I help?"
            assert "booked" in await say(caller, f"Book me for {SAID} at three.", "March 5th, 1980.", "Yes.")
            assert "10:30 AM" in await say(caller, "Move it.", f"{SAID} at 10.", "No, half past ten.", "Yes.")
            assert "stays" in await say(caller, "About my appointment.", "No.")

    assert booked(conversation()) == [(f"{DAY} 10:30", ANN)]


def test_a_new_patient_with_a_withheld_number_confirms_each_detail() -> None:
    async def conversation() -> None:
        async with ring(None, "book_appointment") as caller:
            await say(caller, "Book me in.", "202 555", "oh one double seven", "Yes.", "Jon Smith.")
            await say(caller, "No, J O H N.", "Yes.", "The first of May, nineteen ninety.", "Yes.")
            assert "booked" in await say(caller, f"{SAID} at nine.", "Yes.")

    assert booked(conversation()) == [(f"{DAY} 09:00", "+12025550177")]
    assert clinic.one("SELECT name || born FROM patients WHERE phone LIKE '%177'") == "John Smith1990-05-01"


def test_two_callers_cannot_both_get_the_last_slot() -> None:
    async def conversation() -> None:
        async with ring(ANN, "book_appointment") as ann, ring(BOB, "book_appointment") as bob:
            turns = (f"Book {SAID} at 4 pm.", "March 5th, 1980.", "Yes.")
            endings = await asyncio.gather(say(ann, *turns), say(bob, *turns))
            assert sorted("taken" in words for words in endings) == [False, True]

    assert len(booked(conversation())) == 1


def test_the_wrong_date_of_birth_changes_nothing() -> None:
    clinic.one("INSERT INTO appointments VALUES (?, ?)", f"{DAY} 09:00", ANN)

    async def conversation() -> None:
        async with ring(ANN, "cancel_appointment") as caller:
            assert "our records" in await say(caller, "About my appointment.", *["May 1st, 1970."] * 3)

    assert len(booked(conversation())) == 1


def test_the_handbook_an_emergency_and_a_front_desk_that_does_not_answer() -> None:
    async def conversation() -> None:
        async with ring(None, "talk_to_a_person") as caller:
            assert "behind the building" in await say(caller, "Is there a car park?")
            assert "don't know" in await say(caller, "Who won the cup in 1966?")
            assert "9 1 1" in await say(caller, "I have chest pain, book me in.")
            assert "Nobody is free" in await say(caller, "A person, please.")

    assert booked(conversation()) == []

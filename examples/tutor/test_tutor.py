"""Conversation tests for the tutor: `pytest examples`. They take no time, and need no model."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import learners
import pytest
import tutor
from fastapi.testclient import TestClient

from voice_server import CallInfo
from voice_server.testing import Caller, FakeChatModel, run, simulate

ANSWER = ("I love the old harbour.", "My father kept a boat there.", "We went out every Sunday.")


@pytest.fixture(autouse=True)
def fresh_database(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(learners, "DATABASE", tmp_path / "tutor.db")


@asynccontextmanager
async def lesson(
    stage: tutor.Stage = tutor.WARM_UP, learner: str | None = "ann", **options: Any
) -> AsyncIterator[Caller]:
    """Yield a learner who has skipped to a stage."""
    async with simulate(tutor.agent, call=CallInfo(caller=learner), **options) as caller:
        for skipped in tutor.STAGES[: tutor.STAGES.index(stage)]:
            await asyncio.sleep(0.5)
            caller.send_message("skip", skipped.name)
        await asyncio.sleep(0.5)
        await caller.wait()
        yield caller
        assert caller.events("error") == []


async def answer(caller: Caller, *parts: str) -> str:
    """Say the parts with 3 s between them, and return the tutor's reply."""
    for part in parts[:-1]:
        await caller.say(part)
        await asyncio.sleep(3)
    return await caller.ask(parts[-1])


def sent(caller: Caller, name: str) -> list[Any]:
    return [data for each, data in caller.messages if each == name]


def stages(caller: Caller) -> list[str]:
    return [stage["name"] for stage in sent(caller, "stage")]


@pytest.mark.parametrize("pipeline", ["cascade", "streaming", "duplex"])
def test_a_whole_lesson_waits_only_in_the_long_answer(pipeline: str) -> None:
    async def conversation() -> None:
        async with lesson(pipeline=pipeline, chat_model=FakeChatModel(["Nice. Why?"])) as caller:
            assert await caller.ask("My day is good.") == "Nice. Why?"
            assert (await caller.ask("The sun is out.")).endswith(tutor.QUESTION)
            assert (await answer(caller, *ANSWER)).endswith(tutor.PHRASE)
            assert (await caller.ask("I would like a table for two by a window.")).startswith("Nearly!")
            assert await caller.ask("Was that good?") == "Nice. Why?"
        assert stages(caller) == ["Warm-up", "Long answer", "Repeat", "Wrap-up"]
        assert [round(timing.gap_ms / 5000) for timing in caller.events("turn_timing")] == [0, 0, 1, 0, 0]
        fluency, phrase = sent(caller, "card")
        assert fluency["heard"] == " ".join(ANSWER)
        assert fluency["scores"] == {
            "words": 16,
            "words a minute": pytest.approx(89, abs=1),
            "long pauses": 2,
        }
        assert phrase["scores"] == {"percent match": 90}

    run(conversation())


@pytest.mark.parametrize("pipeline", ["cascade", "streaming", "duplex"])
def test_an_answer_that_goes_on_as_the_tutor_starts_is_scored_again_on_the_same_card(pipeline: str) -> None:
    async def conversation() -> None:
        async with lesson(tutor.LONG_ANSWER, pipeline=pipeline) as caller:
            await caller.say(" ".join(ANSWER[:2]))
            await caller.until("agent")
            assert (await caller.ask(ANSWER[2])).endswith(tutor.PHRASE)
        assert [(card["turn"], card["scores"]["words"]) for card in sent(caller, "card")] == [
            (1, 11),
            (1, 16),
        ]
        assert stages(caller)[-1] == "Repeat"

    run(conversation())


def test_the_warm_up_goes_on_when_the_model_asks_nothing() -> None:
    async def conversation() -> None:
        async with lesson(chat_model=FakeChatModel(["That is nice."])) as caller:
            await caller.ask("My day is good.")
            await caller.wait()
        assert caller.heard.endswith(f"That is nice. {tutor.FOLLOW_UP}")

    run(conversation())


def test_a_learner_who_comes_in_on_the_last_word_is_asked_no_follow_up() -> None:
    async def conversation() -> None:
        async with lesson(chat_model=FakeChatModel(["That is very nice."])) as caller:
            await caller.say("My day is good.")
            await caller.until("agent")
            await asyncio.sleep(0.9)
            await caller.ask("The sun is out.")
            await caller.wait()
        assert caller.heard.endswith(f"very nice. Thank you. {tutor.LONG_ANSWER.opening}")

    run(conversation())


def test_a_few_words_are_no_long_answer_and_a_typed_one_has_no_pace() -> None:
    async def conversation() -> None:
        async with lesson(tutor.LONG_ANSWER) as caller:
            assert (await caller.ask("What was the question?")).endswith(tutor.QUESTION)
            await caller.ask(" ".join(ANSWER), typed=True)
        assert [card["scores"] for card in sent(caller, "card")] == [{"words": 16}]

    run(conversation())


def test_the_done_button_ends_the_wait() -> None:
    async def conversation() -> None:
        async with lesson(tutor.LONG_ANSWER) as caller:
            await caller.say(" ".join(ANSWER))
            await asyncio.sleep(1)
            caller.send(type="end_turn")
            await asyncio.sleep(1)
            assert (caller.floor, stages(caller)[-1]) == ("agent", "Repeat")

    run(conversation())


def test_the_page_can_skip_only_the_present_stage_and_half_an_answer_goes_with_it() -> None:
    async def conversation() -> None:
        async with lesson(tutor.LONG_ANSWER) as caller:
            for data in (None, 1, "Warm-up", "Repeat", ["Long answer"], {"name": "Long answer"}):
                caller.send_message("skip", data)
            caller.send_message("card", "Long answer")
            await caller.say(ANSWER[0])
            await asyncio.sleep(1)
            assert stages(caller)[-1] == "Long answer"
            for _ in range(2):
                caller.send(type="drop_turn")
                caller.send_message("skip", "Long answer")
            await caller.until("agent")
            assert await caller.wait() == tutor.REPEAT.opening
            assert (await caller.ask(tutor.PHRASE.replace("two", "2"))).startswith("Word for word!")
            caller.send_message("skip", "Wrap-up")
            await caller.wait()
        assert stages(caller) == ["Warm-up", "Long answer", "Repeat", "Wrap-up"]

    run(conversation())


def test_a_learner_is_remembered_and_nobody_else_gets_their_lesson() -> None:
    async def visit(learner: str | None, words: str) -> tuple[bool, object]:
        """Return whether the model knew of the first visit, and the scores that were shown from before."""
        async with lesson(tutor.REPEAT, learner, chat_model=(model := FakeChatModel())) as caller:
            await caller.ask(words)
            await caller.ask("What did I say?")
        return "A chair." in str(model.prompts[-1][:-3]), sent(caller, "card")[0]["before"]

    ann = "../ann' OR 1=1"
    assert run(visit(ann, "A chair.")) == run(visit(None, "A chair.")) == (False, None)
    assert run(visit("bob", tutor.PHRASE)) == run(visit(None, tutor.PHRASE)) == (False, None)
    assert run(visit(ann, tutor.PHRASE)) == (True, {"percent match": 17})
    assert learners.recall(ann)[1]["Repeat"]["scores"] == {"percent match": 100}


def test_the_next_lesson_opens_with_the_last_pace() -> None:
    async def conversation() -> None:
        async with lesson(tutor.LONG_ANSWER) as caller:
            await caller.ask(" ".join(ANSWER))
        pace = sent(caller, "card")[0]["scores"]["words a minute"]
        async with lesson() as caller:
            assert f"Welcome back! Last time you spoke at {pace} words" in caller.history[-1]["content"]

    run(conversation())


def test_it_answers_only_as_localhost() -> None:
    assert "English tutor" in TestClient(tutor.app, "http://localhost").get("/").text
    assert TestClient(tutor.app, "http://tutor.example").get("/voice/healthz").status_code == 400

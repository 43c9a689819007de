import asyncio

import pytest
from scenarios import AGENT, STORY, replies, turns, virtual

from voice_server.testing import FakeChatModel, FakeUnderstanding, simulate


@pytest.mark.parametrize(("meaning", "is_whole"), [("listening", True), ("interrupting", False)])
@virtual
async def test_the_model_decides_whether_words_over_a_reply_stop_it(meaning, is_whole):
    understanding = FakeUnderstanding({"go": meaning, "go ahead": meaning})
    async with simulate(
        AGENT, chat_model=FakeChatModel([STORY, "Yes?"]), understanding=understanding
    ) as caller:
        await caller.say("tell me.")
        await caller.interrupt("go ahead.")
        assert (replies(caller)[0] == STORY) == is_whole and ("go ahead." in turns(caller)) != is_whole


@virtual
async def test_an_answer_in_the_questions_own_words_is_no_echo():
    question = "the blue folding bike or the red city bike?"
    async with simulate(AGENT, chat_model=FakeChatModel([question, "Fine."])) as caller:
        await caller.ask("which have you got?")
        await asyncio.sleep(0.1)
        assert await caller.ask("the red city bike.") == "Fine."
        assert turns(caller)[-1] == "the red city bike."

"""Whole calls with tools and random timing, judged by their journals."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tooled import LOOK_UP, QUESTION, REFUND, Shop

from voice_server.engines.protocols import Thought
from voice_server.testing import FakeChatModel, FakeReasoner, run

SAID = ["where is my order?", "a refund please.", "yes.", "yes.", "no.", "and", "hello there."]
MOVES = st.tuples(st.sampled_from([*SAID, "TYPE", "WAIT", "WAIT"]), st.sampled_from([0, 0.3, 0.6, 0.9, 2, 5]))


def wanted_by(text):
    return REFUND if "refund" in text else LOOK_UP if "order" in text else None


class Talker(FakeChatModel):
    """It calls a tool as soon as it is asked, on a guess too."""

    async def act(self, messages, tools):
        await asyncio.sleep(0.05)
        yield (tools and wanted_by(messages[-1]["content"].rpartition(")")[2])) or "Very well."


class Worker(FakeReasoner):
    async def think(self, entries, tools):
        last = entries[-1]
        return (
            Thought(calls=[call])
            if last["role"] == "user" and (call := wanted_by(last["content"]))
            else Thought("Done.")
        )


async def converse(arrangement, moves):
    async with Shop(seconds=1).call(
        arrangement=arrangement, chat_model=Talker(), reasoner=Worker()
    ) as caller:
        for move, pause in moves:
            if move == "TYPE":
                caller.type("yes")
            else:
                await (caller.wait() if move == "WAIT" else caller.say(move))
            await asyncio.sleep(pause)
        await asyncio.sleep(0.3)
        await caller.wait()
    return caller.events()


@pytest.mark.parametrize("arrangement", ["single", "delegate"])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(MOVES, min_size=2, max_size=7))
def test_no_tool_on_an_unfinished_turn_or_an_unheard_question_and_each_turn_is_answered(arrangement, moves):
    ended, unanswered, heard, consents, live = [], False, False, 0, None
    for event in run(converse(arrangement, moves)):
        match event.type:
            case "turn_ended":
                ended.append(event.text)
                unanswered = True
            case "task" if event.status == "working":
                assert any(event.request.endswith(text) for text in ended), "a task for an unfinished turn"
            case "reply_released":
                assert live is None, "two live replies"
                live = event.reply
            case "reply_ended" | "reply_withdrawn":
                live, heard = None, heard or getattr(event, "heard", "") == QUESTION
            case "reply_started":
                unanswered = False
            case "approval_requested":
                heard = False
            case "approval_closed" if event.consent == "voice":
                assert heard and "yes" in ended[-1]
                consents += 1
            case "tool_started" if event.tool == "refund":
                assert consents, "a refund without a consent of its own"
                consents -= 1
            case "error":
                raise AssertionError(event)
    assert not unanswered and live is None

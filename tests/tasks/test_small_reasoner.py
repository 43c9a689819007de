"""Each step of a task is fitted to the reasoner in use, which a fallback may change in mid-call."""

import asyncio

from scenarios import virtual
from tooled import LOOK_UP, Shop

from voice_server.engines.fallback import REST_SECONDS, ReasonerPair
from voice_server.tasks.prompts import REASONER
from voice_server.tasks.small import BACKGROUND_TOKENS, strategy_for
from voice_server.tasks.trajectory import event
from voice_server.testing import FakeReasoner


def has_the_rules(prompt):
    return REASONER in prompt[0]["content"]


@virtual
async def test_the_prompt_follows_the_reasoner_to_a_small_fallback_and_back():
    capable = FakeReasoner([OSError("It is down."), "Back again."])
    small = FakeReasoner([LOOK_UP], small=True)
    async with Shop(seconds=1).call(reasoner=ReasonerPair(capable, small, 60)) as caller:
        await caller.ask("where is my order?")
        assert "Tuesday" in await caller.wait()
        await asyncio.sleep(REST_SECONDS)
        await caller.ask("where is my other order?")
        assert await caller.wait() == "Back again."
    assert not has_the_rules(small.prompts[-1])
    assert all(map(has_the_rules, capable.prompts))


def test_a_small_reasoners_background_grows_by_whole_tasks_and_starts_again_when_too_long():
    def background(*tasks):
        return strategy_for(small=True).background(lambda: [event("small talk")], tasks)

    first, second, long = [event("first")], [event("second")], [event("word " * 2 * BACKGROUND_TOKENS)]
    assert background() == []
    assert background(first, second) == first + second
    assert background(first, long) == long
    assert background(long, first, second) == first + second

"""Pictures in a prompt: their packing, their tokens, and a fallback that cannot take them."""

import asyncio

import pytest
from hosted_models import SYSTEM, said_by
from scenarios import virtual

from voice_server.engines.entries import with_picture_parts, words_of
from voice_server.engines.fallback import REST_SECONDS, ChatModelPair
from voice_server.engines.protocols import sees
from voice_server.engines.sight import UNSEEN, CannotSee, without_pictures
from voice_server.engines.tokens import PICTURE_TOKENS, count_pictures, tokens_of_message
from voice_server.errors import ProviderError
from voice_server.testing import FakeChatModel, check_engine, contracts

PLAIN = {"role": "user", "content": "Look."}
BESIDE = PLAIN | {"pictures": [b"one", b"two"]}
PROMPT = [SYSTEM, with_picture_parts(BESIDE)]
NOTED = PLAIN | {"content": f"Look. {UNSEEN} {UNSEEN}"}


def failing(**options):
    return FakeChatModel(failures=[ProviderError("It is down.")], **options)


def test_pictures_become_parts_and_cost_the_same_in_either_form():
    urls = [f"data:image/jpeg;base64,{data}" for data in ("b25l", "dHdv")]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    assert PROMPT[1] == PLAIN | {"content": [{"type": "text", "text": "Look."}, *parts]}
    assert with_picture_parts(PLAIN) == with_picture_parts(PLAIN | {"pictures": []}) == PLAIN
    tokens = tokens_of_message(PLAIN) + 2 * PICTURE_TOKENS
    assert tokens_of_message(BESIDE) == tokens_of_message(PROMPT[1]) == tokens


def test_the_oldest_pictures_give_way_to_notes():
    assert without_pictures([SYSTEM, BESIDE, PROMPT[1]]) == [SYSTEM, NOTED, NOTED]
    first, second = without_pictures([BESIDE, PROMPT[1]], keep=1)
    assert first == NOTED and words_of(second) == f"Look. {UNSEEN}"
    assert second["content"][-1] == PROMPT[1]["content"][-1] and count_pictures(PROMPT[1]) == 2


def test_an_engine_that_says_nothing_does_not_see():
    assert not sees(object())


@pytest.mark.parametrize("small", [False, True])
@virtual
async def test_a_fallback_that_cannot_see_gets_notes(small):
    pair = ChatModelPair(failing(sees=True), second := FakeChatModel(small=small), 10)
    assert sees(pair)
    assert await said_by(pair, PROMPT) == "Very well." and second.prompts == [[SYSTEM, NOTED]]
    assert not sees(pair)
    await asyncio.sleep(REST_SECONDS)
    assert sees(pair)


@pytest.mark.parametrize(("context", "shown"), [(2000, PROMPT[1]), (500, NOTED)])
@virtual
async def test_a_fallback_that_sees_gets_the_pictures_that_it_has_room_for(context, shown):
    (second := FakeChatModel(sees=True)).context_tokens = context
    earlier = [PROMPT[1], {"role": "assistant", "content": "A cat."}]
    await said_by(ChatModelPair(failing(sees=True), second, 10), [SYSTEM, *earlier, PROMPT[1]])
    assert second.prompts[0][-1] == shown
    assert sum(map(tokens_of_message, second.prompts[0])) <= context


@virtual
async def test_a_prompt_that_was_made_for_a_fallback_that_sees_loses_its_pictures_for_the_first():
    pair = ChatModelPair(first := failing(), FakeChatModel(sees=True), 10)
    await said_by(pair)
    assert sees(pair)
    await asyncio.sleep(REST_SECONDS)
    await said_by(pair, PROMPT)
    assert first.prompts[-1] == [SYSTEM, NOTED]


@pytest.mark.parametrize(
    ("error", "rule"), [(TypeError("not a str"), "must take a picture"), (CannotSee(), "must be false")]
)
def test_the_contract_tries_a_picture_on_an_engine_that_says_it_sees(monkeypatch, error, rule):
    class TextOnly(FakeChatModel):
        def reply(self, messages):
            self.failures += [error] * count_pictures(messages[-1])
            return super().reply(messages)

    engine = TextOnly(delay=0, token_delay=0)
    monkeypatch.setattr(contracts, "load_plugin", lambda kind, name: lambda settings, scheduler: engine)
    check_engine("chat model", "mine")
    engine.sees = True
    with pytest.raises(AssertionError, match=rule):
        check_engine("chat model", "mine")

"""Pictures in a chat request reach each maker in its own form, and a model for text is found out."""

import io
import json
from contextlib import asynccontextmanager
from functools import partial

import pytest
from hosted_models import HELLO, SYSTEM, WEATHER, in_real_time, model_at, said_by, started
from PIL import Image
from stand_ins.anthropic_messages import AnthropicMessages
from stand_ins.chat_completions import ChatCompletions
from stand_ins.gemini_api import GeminiApi
from stand_ins.model_server import GREETING, Answer, Refusal
from stand_ins.ollama import Ollama
from stand_ins.responses import Responses

from voice_server import Agent, TurnContext
from voice_server.engines.entries import with_picture_parts
from voice_server.engines.fallback import ChatModelPair
from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import sees
from voice_server.engines.scheduler import Scheduler
from voice_server.engines.sight import UNSEEN, CannotSee
from voice_server.errors import ProviderError
from voice_server.journal.failures import logged_failure
from voice_server.settings import Settings
from voice_server.testing import FakeChatModel, simulate

SEEING_OLLAMA = partial(Ollama, capabilities=("completion", "tools", "vision"))
SERVERS = {
    "openai": ChatCompletions,
    "openai-responses": Responses,
    "anthropic": AnthropicMessages,
    "gemini": GeminiApi,
    "ollama": SEEING_OLLAMA,
    "ollama behind /v1": SEEING_OLLAMA,
}
ONLY_TEXT = Refusal(400, "Invalid content type. image_url is only supported by certain models.")
TEXT_ONLY = [
    ("openai", ONLY_TEXT),
    ("openai", Refusal(500, "image input is not supported - hint: you may need to provide the mmproj")),
    ("openai", Refusal(500, "image input is not supported by this server")),
    ("openai", Refusal(404, "No endpoints found that support image input")),
    ("openai", Refusal(400, "the-model is not a multimodal model")),
    ("openai", Refusal(400, "messages[1]: unknown variant `image_url`, expected `text`")),
    ("openai", Refusal(400, "messages[1].content must be a string")),
    ("openai", Refusal(400, "Image input is not enabled for this model")),
    ("openai", Refusal(400, "Model does not support images. Please use a model that does.")),
    ("openai-responses", Refusal(400, "This model does not support image inputs.")),
    ("anthropic", Refusal(400, "this model does not support image input (ref: b8bd630e)")),
    ("gemini", Refusal(400, "Image input modality is not enabled for models/the-model")),
    ("ollama", Refusal(500, "this model is missing data required for image input")),
    ("ollama behind /v1", Refusal(400, "this model does not support image input")),
]


def showing(*jpegs, text="Look."):
    return with_picture_parts({"role": "user", "content": text, "pictures": list(jpegs)})


ONE = [SYSTEM, showing(b"one")]
THREE = [*ONE, {"role": "assistant", "content": "A cat."}, showing(b"two", b"three", text="")]


@asynccontextmanager
async def model_on(name, server=None):
    with server or SERVERS[name]() as server:
        behind = {"llm_url": f"{server.root}/v1"} if "behind" in name else {}
        async with started(server, "openai" if behind else name, **behind) as model:
            await model.check()
            if name == "anthropic":
                await model._asked.wait()  # or its listing might be read after a test has changed it
            yield model, server


@pytest.mark.parametrize("name", SERVERS)
@in_real_time
async def test_a_chat_request_carries_its_pictures_in_the_makers_form(name):
    async with model_on(name) as (model, server):
        assert await said_by(model) == GREETING and sees(model)
        server.violations.clear()  # those by which a dialect is learned
        for tools in ([], [WEATHER]):
            assert await said_by(model, THREE, tools) == GREETING
            assert server.pictures[-1] == [b"one", b"two", b"three"]
    assert server.violations == [] and "Look." in json.dumps(server.accepted[-1])


@pytest.mark.parametrize("name", ["llama", "gguf"])
def test_the_local_models_do_not_see(name):
    assert not sees(load_plugin("chat model", name)(Settings(), Scheduler()))


@in_real_time
async def test_anthropics_listing_says_when_a_model_does_not_see():
    (server := AnthropicMessages()).text_only = ONLY_TEXT
    async with model_on("anthropic", server) as (model, _):
        assert not sees(model)


@pytest.mark.parametrize("name", ["ollama", "ollama behind /v1"])
@in_real_time
async def test_ollama_is_sent_no_picture_for_a_model_without_vision(name):
    async with model_on(name, Ollama()) as (model, server):
        assert not sees(model)
        with pytest.raises(CannotSee):
            await said_by(model, ONE)
    assert not any(server.pictures)


@pytest.mark.parametrize(("name", "refusal"), TEXT_ONLY)
@in_real_time
async def test_a_model_for_text_is_found_out_and_that_is_no_outage(name, refusal, caplog):
    async with model_on(name) as (model, server):
        server.text_only, second = refusal, FakeChatModel(delay=0)
        pair = ChatModelPair(model, second, 100)
        assert sees(pair)
        with pytest.raises(CannotSee) as failure:
            await said_by(pair, ONE)
        assert not (sees(model) or sees(pair) or pair.fallen_back)
        assert await said_by(pair, HELLO) == GREETING and not second.prompts
    assert failure.value.concerns == "request"
    assert logged_failure("chat model", failure.value).message == "The chat model cannot see images."
    assert refusal.message.rstrip(".") in caplog.text and "Check" not in caplog.text


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal(400, "You uploaded an unsupported image. Please make sure your image is valid."),
        Refusal(400, "This model does not support images smaller than 10 pixels."),
        Refusal(400, "This model does not support image/jpeg."),
        Refusal(500, "failed to process inputs: image: unknown format"),
        Refusal(413, "Request Entity Too Large"),
    ],
)
@in_real_time
async def test_an_odd_picture_is_left_out_and_others_are_still_seen(refusal, caplog):
    async with model_on("openai") as (model, server):
        pair = ChatModelPair(model, FakeChatModel(), 100)
        server.script.append(refusal)
        assert await said_by(pair, ONE) == GREETING
        assert server.accepted[-1]["messages"][-1]["content"] == f"Look. {UNSEEN}"
        assert await said_by(pair, ONE) == GREETING and server.pictures[-1] == [b"one"]
        assert sees(model) and not pair.fallen_back
    assert refusal.message.rstrip(".") in caplog.text


@in_real_time
async def test_a_server_that_takes_one_picture_gets_the_newest():
    async with model_on("openai") as (model, server):
        server.most_pictures = 1
        assert await said_by(model, THREE) == GREETING and sees(model)
    assert server.pictures[-1] == [b"three"]


@in_real_time
async def test_a_callers_words_that_an_error_quotes_do_not_switch_sight_off():
    said = "This model does not support images."
    async with model_on("openai") as (model, server):
        server.script.append(Refusal(422, f"Input should be valid: {{'text': '{said}'}}"))
        assert await said_by(model, [SYSTEM, showing(b"one", text=said)]) == GREETING and sees(model)


@pytest.mark.parametrize(
    ("prompt", "refusal", "concerns"),
    [
        (HELLO, ONLY_TEXT, "request"),
        (ONE, Refusal(429, "Too many images per minute."), "service"),
        (ONE, Refusal(500, "The model fell over."), "service"),
        (ONE, Refusal(404, "The model `image-1` does not exist."), "settings"),
    ],
)
@in_real_time
async def test_other_failures_are_not_put_down_to_pictures(prompt, refusal, concerns):
    async with model_on("openai") as (model, server):
        server.script.append(refusal)
        with pytest.raises(ProviderError, match=refusal.message[:-1]) as failure:
            await said_by(model, prompt)
        assert failure.value.concerns == concerns and sees(model)


@in_real_time
async def test_a_call_goes_on_without_the_picture_and_the_next_is_refused():
    Image.new("RGB", (64, 64), "red").save(png := io.BytesIO(), "PNG")
    refused = []

    async def on_turn(text: str, ctx: TurnContext):
        try:
            ctx.note("Their parcel.", image=png.getvalue())
        except Exception as error:
            refused.append(str(error))

    with ChatCompletions() as server:
        server.text_only = Refusal(500, "image input is not supported by this server")
        server.script += [Answer("No.")] * 4  # a guess may take one in each turn
        async with simulate(Agent("Be brief.", on_turn=on_turn), chat_model=model_at(server)) as caller:
            assert await caller.ask("Is it broken?", typed=True) == "No." and not refused
            assert await caller.ask("Is it late?", typed=True) == "No."
    assert caller.events("error")[0].message == "The chat model cannot see images."
    assert len(refused) == 1 and "cannot see" in refused[0]

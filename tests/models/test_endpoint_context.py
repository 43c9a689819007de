"""An endpoint's context, asked of stand-ins for the servers that report one."""

import asyncio
import json
import threading
from contextlib import aclosing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import pytest
from endpoints import api_of, delta
from speech import unstarted

from voice_server import Agent
from voice_server.testing import simulate

TURN = "I'd like a table for four on Friday at seven, by the window if you can"
LONG = "Always be kind to every guest who rings. " * 200  # 1,600 words
ROLES = {"chat model": "llm", "reasoner": "reasoner"}
OLLAMA = {
    "/api/ps": {
        "models": [{"model": "other", "context_length": 1}, {"model": "m:latest", "context_length": 4096}]
    }
}


def listing(**fields):
    return {"/v1/models": {"data": [{"id": "other", "max_model_len": 1}, {"id": "m", **fields}]}}


@contextmanager
def serving(pages):
    """A page may be a status, or an event to wait for. Yields the address and the chat requests."""
    chats = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if isinstance(page := pages.get(self.path.partition("?")[0], 404), threading.Event):
                page.wait(20)
                page = 503
            self.answer(page if isinstance(page, int) else 200, "application/json", json.dumps(page))

        def do_POST(self):
            chats.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.answer(200, "text/event-stream", f"data: {json.dumps(delta(content='Yes.'))}\n\n")

        def answer(self, status, kind, text):
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(text.encode())

    with api_of(Handler) as url:
        yield url, chats


def model_at(url, role="chat model", **settings):
    return unstarted(role, "openai", **{f"{ROLES[role]}_url": url, f"{ROLES[role]}_model": "m"}, **settings)


async def until_context_is(model, tokens):
    async with asyncio.timeout(20):
        while model.context_tokens != tokens:
            await asyncio.sleep(0.02)


def test_long_instructions_and_the_whole_turn_reach_an_endpoint_with_no_settings():
    async def call(url):
        async with simulate(Agent(LONG), chat_model=model_at(url)) as caller:
            await caller.ask(TURN, typed=True)

    with serving({}) as (url, chats):
        asyncio.run(call(url))
    assert chats[-1]["messages"][-1]["content"] == TURN and LONG in chats[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("role", "pages", "settings", "tokens"),
    [
        ("chat model", listing(max_model_len=8192), {}, 8192),
        ("chat model", listing(max_model_len=8192), {"llm_context_tokens": 2048}, 2048),
        ("chat model", listing(context_length=9000, top_provider={"context_length": 8000}), {}, 8000),
        ("chat model", listing(context_window=8192), {}, 8192),
        ("chat model", {"/v1/models": {"data": [{"id": "a.gguf", "meta": {"n_ctx": 4096}}]}}, {}, 4096),
        ("chat model", listing(meta={"n_ctx_train": 8192}), {}, 8192),
        (
            "chat model",
            listing(meta={"n_ctx_train": 8192})
            | {"/props": {"default_generation_settings": {"n_ctx": 1024}}},
            {},
            1024,
        ),
        ("chat model", listing() | OLLAMA, {}, 4096),
        ("chat model", {"/api/v0/models": {"data": [{"id": "m", "loaded_context_length": 4096}]}}, {}, 4096),
        ("chat model", listing(max_model_len="many", context_length=True, meta=[]), {}, 32_000),
        ("chat model", {"/v1/models": [1], "/props": "text", "/api/ps": {"models": [None]}}, {}, 32_000),
        ("reasoner", listing(max_model_len=8192), {}, 8192),
        ("reasoner", listing(max_model_len=8192), {"reasoner_context_tokens": 5000}, 5000),
        ("reasoner", {}, {}, 32_000),
    ],
)
def test_the_context_is_the_setting_or_what_is_served_or_32000(monkeypatch, role, pages, settings, tokens):
    async def context(model):
        monkeypatch.setattr("voice_server.models.openai.context.START_SECONDS", 20)
        async with aclosing(model):
            await model.start()
            return model.context_tokens

    with serving(pages) as (url, _):
        assert asyncio.run(context(model_at(url, role, **settings))) == tokens


LLAMA_CPP = listing(meta={"n_ctx": 4096})


@pytest.mark.parametrize("settings", [{}, {"llm_context_tokens": 2048}])
@pytest.mark.parametrize(
    ("pages", "reported"),
    [
        (LLAMA_CPP | {"/props": {"modalities": {"vision": False}}}, False),
        (LLAMA_CPP | {"/props": {"modalities": {"vision": True}}}, True),
        (listing(context_length=9000, architecture={"input_modalities": ["text"]}), False),
        (listing(context_length=9000, architecture={"input_modalities": ["text", "image"]}), True),
        (listing(max_context_length=9000, capabilities={"vision": False}), False),
        ({"/api/v0/models": {"data": [{"id": "m", "type": "llm"}]}}, False),
        (listing(max_model_len=8192, capabilities=["vision"], architecture="big"), None),
    ],
)
def test_an_endpoint_sees_unless_it_says_that_it_does_not(monkeypatch, pages, reported, settings):
    async def sight(model):
        monkeypatch.setattr("voice_server.models.openai.context.START_SECONDS", 20)
        async with aclosing(model), asyncio.timeout(20):
            await model.start()
            while model.reported_sight is not reported:
                await asyncio.sleep(0.02)
            return model.sees, model.context_tokens

    with serving(pages) as (url, _):
        sees, tokens = asyncio.run(sight(model_at(url, **settings)))
    assert sees is (reported is not False) and tokens == settings.get("llm_context_tokens", tokens)


def test_an_endpoint_that_hangs_does_not_hold_up_the_start_and_is_asked_again():
    async def start(model):
        async with aclosing(model):
            await model.start()
            assert model.context_tokens == 32_000
            pages.update(listing(max_model_len=8192))
            released.set()
            await until_context_is(model, 8192)

    pages = {"/v1/models": (released := threading.Event())}
    with serving(pages) as (url, _):
        asyncio.run(start(model_at(url)))


def test_a_model_that_is_loaded_on_demand_is_asked_about_after_its_first_answer():
    async def use(model):
        async with aclosing(model):
            await model.start()
            pages.update(OLLAMA)
            assert [piece async for piece in model.open().reply([{"role": "user", "content": "Hi."}])]
            await until_context_is(model, 4096)

    with serving(pages := listing() | {"/api/ps": {"models": []}}) as (url, _):
        asyncio.run(use(model_at(url)))

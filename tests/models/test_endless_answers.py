"""Providers that flood, over real sockets."""

import asyncio
import gzip
from contextlib import aclosing

import httpx2
import pytest
from voice_server.models.hosted import limited_body
from voice_server.models.hosted.recognition.api import Result
from voice_server.models.hosted.recognition.buffers import WordBuffer
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from benchmarks.bystander.faulty_endpoint import faulty_endpoint
from voice_server.engines.plugins import engine_for
from voice_server.engines.provider_socket import ProviderSocket
from voice_server.engines.read_pace import STEP_BYTES
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import ProviderError
from voice_server.settings import Settings


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limited_body, "LARGEST_PART", 100_000)
    monkeypatch.setattr(limited_body, "LARGEST_BODY", 300_000)


def asked(role, fault):
    async def ask():
        async with faulty_endpoint() as url, asyncio.timeout(60):
            engine = engine_for(role, None, Settings(**{f"{role}_url": url}), Scheduler())
            async with aclosing(engine):
                await engine.start()
                messages = [{"role": "user", "content": fault}]
                if role == "reasoner":
                    return await engine.think(messages, [])
                return "".join([piece async for piece in engine.open().reply(messages)])

    return asyncio.run(ask())


def test_a_server_that_ignores_the_cap_on_tokens_is_cut_off(caplog):
    assert 1000 < len(asked("llm", "words")) < 2100
    assert "llm_max_tokens" in caplog.text


@pytest.mark.parametrize(
    ("role", "fault"),
    [("llm", "keep-alives"), ("llm", "giant-line"), ("llm", "arguments"), ("reasoner", "words")],
)
def test_an_answer_that_never_ends_is_refused(role, fault):
    with pytest.raises(ProviderError, match="had not ended"):
        asked(role, fault)


def test_a_packed_body_is_read_in_steps_and_limited_by_its_true_size():
    async def read(size):
        headers = {"content-encoding": "gzip", "content-type": "application/json"}
        stream, request = httpx2.ByteStream(gzip.compress(bytes(size))), httpx2.Request("POST", "http://a")
        packed = httpx2.Response(200, headers=headers, stream=stream, request=request)
        return [len(step) async for step in limited_body.limited(packed, lambda: None).aiter_bytes()]

    steps = asyncio.run(read(50_000))
    assert sum(steps) == 50_000 and max(steps) <= STEP_BYTES
    with pytest.raises(ProviderError, match="had not ended"):
        asyncio.run(read(10**7))


def test_a_socket_that_floods_gives_the_loop_its_turns():
    async def flood(socket):
        socket.transport.write(b"\x81\x02{}" * 200)
        await socket.wait_closed()

    async def most_read_in_a_turn():
        async with serve(flood, "127.0.0.1", 0) as server:
            url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with connect(url, proxy=None, create_connection=ProviderSocket) as socket:
                unbroken, most = [], 0
                for _ in range(200):
                    unbroken.append(await socket.recv())
                    asyncio.get_running_loop().call_soon(unbroken.clear)
                    most = max(most, len(unbroken))
                return most

    assert asyncio.run(most_read_in_a_turn()) <= 8


def test_a_recogniser_cannot_fill_the_memory_with_words():
    words = WordBuffer()
    with pytest.raises(ProviderError, match="far more words"):
        for _ in range(100):
            words.add(Result(text="more " * 200, words=[], end=1e6, is_final=True), 0)

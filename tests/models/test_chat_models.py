import asyncio
from contextlib import aclosing

import pytest
from endpoints import endpoint
from speech import unstarted

from voice_server.errors import EngineError

QUESTION = [{"role": "user", "content": "What is the capital of France? Answer in a few words."}]


def answer_of(model):
    async def ask():
        try:
            await model.start()
            chat = model.open()
            await chat.prefill(QUESTION)
            return "".join([piece async for piece in chat.reply(QUESTION)])
        finally:
            await model.aclose()

    return asyncio.run(ask())


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def test_odd_chunks_give_the_full_text_without_reasoning_from_a_single_request(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-someone-else")
    chunks = [{"choices": []}, {}, delta(role="assistant", content=None), delta(reasoning_content="hmm")]
    chunks += [delta(content="Par"), {"choices": [{"delta": None}]}, delta(content="is."), {"usage": {}}]
    with endpoint(chunks) as (url, requests):
        assert answer_of(unstarted("chat model", "openai", llm_url=url, llm_model="small")) == "Paris."
    ((headers, body),) = requests
    assert (body["model"], body["messages"]) == ("small", QUESTION)
    assert "someone" not in headers["authorization"]


@pytest.mark.parametrize(("chunks", "status"), [([], 429), ([], 500), ([{"error": {"message": "500"}}], 200)])
def test_an_endpoints_error_is_raised_at_once(chunks, status):
    with endpoint(chunks, status) as (url, requests), pytest.raises(Exception, match=r"429|500"):
        answer_of(unstarted("chat model", "openai", llm_url=url))
    assert len(requests) == 1


def test_an_endpoint_that_is_down_is_named():
    with endpoint([]) as (url, _):
        pass
    with pytest.raises(EngineError, match=r"Cannot reach the model at 127\.0\.0\.1"):
        answer_of(unstarted("chat model", "openai", llm_url=url))


def test_the_embedded_model_answers():
    assert "Paris" in answer_of(unstarted("chat model", "llama"))


def test_a_broken_gguf_is_named(tmp_path):
    (tmp_path / "broken.gguf").write_bytes(b"GGUF and then nothing")
    with pytest.raises(EngineError, match=r"could not load .*broken\.gguf"):
        answer_of(unstarted("chat model", "llama", llm_model=str(tmp_path / "broken.gguf")))


def test_the_embedded_model_is_started_again_when_its_process_dies():
    async def outlive(model):
        await model.start()
        try:
            chat, process = model.open(), model._process._process
            process.kill()
            await process.wait()
            await asyncio.sleep(0)
            return "".join([piece async for piece in chat.reply(QUESTION)])
        finally:
            await model.aclose()

    assert "Paris" in asyncio.run(outlive(unstarted("chat model", "llama")))


def test_llama_cpp_reports_its_context_and_refuses_a_prompt_that_it_would_have_to_cut():
    async def ask(model):
        await model.start()
        try:
            client = model._process.client
            outside = unstarted(
                "chat model", "openai", llm_url=str(client.base_url), llm_api_key=client.api_key
            )
            async with aclosing(outside), asyncio.timeout(20):
                await outside.start()
                while outside.context_tokens != model.context_tokens:
                    await asyncio.sleep(0.02)
            with pytest.raises(Exception, match="exceeds"):
                await anext(model.open().reply([{"role": "user", "content": "1 2 3 4 " * 600}]))
        finally:
            await model.aclose()

    asyncio.run(ask(unstarted("chat model", "llama")))

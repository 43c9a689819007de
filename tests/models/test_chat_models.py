import asyncio
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from speech import unstarted

from voice_server.errors import EngineError

QUESTION = [{"role": "user", "content": "What is the capital of France? Answer in a few words."}]


@contextmanager
def endpoint(chunks, status=200):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers, json.loads(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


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
    with pytest.raises(EngineError, match=r"Cannot reach the chat model at 127\.0\.0\.1"):
        answer_of(unstarted("chat model", "openai", llm_url=url))


def test_the_embedded_model_answers():
    assert "Paris" in answer_of(unstarted("chat model", "llama"))


def test_a_broken_gguf_is_named(tmp_path):
    (tmp_path / "broken.gguf").write_bytes(b"GGUF and then nothing")
    with pytest.raises(EngineError, match=r"could not load .*broken\.gguf"):
        answer_of(unstarted("chat model", "llama", llm_model=str(tmp_path / "broken.gguf")))

"""What a first start says when a model cannot be had, against a stand-in for the hub."""

from http.server import BaseHTTPRequestHandler

import pytest
from endpoints import api_of
from huggingface_hub import constants

from voice_server.engines.engines import Engines
from voice_server.errors import EngineError
from voice_server.settings import Settings


@pytest.fixture
def hub(monkeypatch):
    """Yields the requests. It has every file, but for those with "wrong" or "gated" in their path."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.command)
            code = "GatedRepo" if "gated" in self.path else "RepoNotFound" if "wrong" in self.path else ""
            self.send_response(401 if code else 200)
            for name, value in {"X-Error-Code": code, "ETag": "1", "Content-Length": "0"}.items():
                self.send_header(name, value)
            self.end_headers()

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with api_of(Handler) as url:
        point_at(url, monkeypatch)
        yield requests


def point_at(url, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


def failure(cache, **settings):
    with pytest.raises(EngineError) as raised:
        Engines.chosen_by(Settings(cache_dir=cache, **settings), for_tools=True).fetch(with_reasoner=True)
    message = str(raised.value)
    assert not any(each in message for each in ("\n", ". ", "Errno", "log in", "login", "401"))
    return message


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"llm_model": "llama3.2"}, "llm_url"),
        ({"llm_model": "maker/wrong"}, "llm_model"),
        ({"llm_model": "maker/gated"}, "llm_model"),
        ({"llm_model": "maker/model/wrong.gguf"}, "llm_model"),
        ({"llm_model": "./no/such/folder"}, "llm_model"),
        (
            {"llm_url": "http://127.0.0.1:1", "llm_fallback": "embedded", "llm_fallback_model": "a:1b"},
            "llm_fallback_model",
        ),
        ({"reasoner_model": "qwen3:8b"}, "reasoner_url"),
        ({"recogniser_model": "openai/wrong"}, "recogniser_model"),
        ({"voice": "en_US-wrong-medium"}, "set voice"),
        ({"voice": "missing.onnx"}, "set voice"),
        ({"synthesiser": "kokoro", "voice": "af_wrong"}, "set voice"),
        ({"synthesiser": "kokoro", "synthesiser_model": "maker/wrong"}, "synthesiser_model"),
        ({"router_model": "maker/wrong"}, "router_model"),
        ({"turn_detector": "smart-turn", "turn_detector_model": "missing.onnx"}, "turn_detector_model"),
    ],
)
def test_a_wrong_name_gets_one_sentence_with_its_setting_before_any_download(hub, tmp_path, settings, named):
    assert named in failure(tmp_path, **settings)
    assert "GET" not in hub and not any(tmp_path.iterdir())


def test_a_hub_that_cannot_be_reached_is_not_tried_again(tmp_path, monkeypatch):
    point_at("http://127.0.0.1:1", monkeypatch)
    monkeypatch.setattr("time.sleep", pytest.fail)
    message = failure(tmp_path)
    assert "Cannot reach 127.0.0.1:1" in message and "cache_dir" in message

"""The commands as a user runs them, with the real models."""

import json
import os
import subprocess
from pathlib import Path

import httpx2
import pytest
from servers import COMMAND, real_server
from speech import room, spoken, transcribed, words

from voice_server.audio.files import read_audio, write_wav

ROOT = Path(__file__).parents[2]


def voice_server(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=180)


@pytest.fixture(scope="module")
def url():
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert voice_server("models", "fetch").returncode == 0
    with real_server(ROOT / "examples" / "hello.py", env=offline) as (_, address):
        yield address


@pytest.mark.parametrize("pipeline", ["cascade", "streaming", "duplex"])
def test_a_spoken_question_gets_a_spoken_answer(url, tmp_path, pipeline):
    write_wav(question := tmp_path / "question.wav", spoken("What is the capital of France?", 44100), 44100)
    result = voice_server(
        "call", question, "--url", url, "--out", tmp_path / "reply.wav", "--pipeline", pipeline
    )
    assert result.returncode == 0, result.stderr
    assert "caller what is the capital of france" in words(result.stdout)
    assert all(part in result.stdout for part in ("Paris", "first token", "Gap at the caller's ear"))
    assert "paris" in words(transcribed(read_audio(tmp_path / "reply.wav", 16000)))


def test_a_file_without_speech_is_reported(url, tmp_path):
    write_wav(tmp_path / "quiet.wav", room(0.5), 16000)
    result = voice_server("call", tmp_path / "quiet.wav", "--url", f"{url}/calls")
    assert (result.returncode, "heard no words" in result.stderr) == (1, True)


def test_a_port_in_use_is_reported(url):
    result = voice_server("serve", "--port", url.rpartition(":")[2])
    assert (result.returncode, "Address already in use" in result.stderr) == (1, True)


def test_models_are_listed_without_being_fetched(tmp_path):
    listing = voice_server("models", "--cache-dir", tmp_path).stdout
    assert "openai/whisper-base" in listing and listing.count("not fetched") == 5
    assert list(tmp_path.iterdir()) == []


def test_reload_survives_a_mistake_and_takes_up_a_module_beside_the_file_in_the_same_process(tmp_path):
    good = "import words\nfrom voice_server import CallRefused\ndef agent(call): raise CallRefused(words.WHY)"
    (agent := tmp_path / "shop.py").write_text(good)
    (tmp_path / "words.py").write_text("WHY = 'Closed.'")
    options = json.dumps({"openai": {"temperature": 0}})
    flags = ["--reload", "--llm-url=http://127.0.0.1:1/v1", f"--engine-options={options}"]
    with real_server(agent, *flags, stderr=subprocess.STDOUT) as (process, mended):

        def refusal():
            return httpx2.post(f"{mended}/tasks", json={"text": "Hello."}, trust_env=False).json()["detail"]

        assert refusal() == "Closed."
        agent.write_text("agent = (")
        assert "line 1" in next(line for line in process.stdout if line.startswith("Error"))
        assert refusal() == "Closed."
        (tmp_path / "words.py").write_text("WHY = 'Asleep.'")
        agent.write_text(good)
        next(line for line in process.stdout if line.startswith("Reloaded"))
        assert refusal() == "Asleep."
    with pytest.raises(httpx2.ConnectError):
        httpx2.get(f"{mended}/readyz", trust_env=False)

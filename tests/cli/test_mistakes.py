import subprocess

import pytest
from servers import COMMAND

from voice_server.cli.agent_file import load_agent
from voice_server.cli.configuration import load_settings
from voice_server.errors import VoiceServerError

HEAD = "from voice_server import Agent\n"
CLEAN = 'port = 9000\npipeline = "cascade"\nllm_url = "http://127.0.0.1:1/v1"\n'


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.syspath_prepend(".")


def test_an_agent_file_imports_its_neighbours_however_it_was_saved(tmp_path):
    (tmp_path / "shop_prompts.py").write_text('PROMPT = "Café"', "utf-8")
    source = f"\ufeff{HEAD}from shop_prompts import PROMPT\nagent = Agent(PROMPT)\n".replace("\n", "\r\n")
    (tmp_path / "My Agent.PY").write_bytes(source.encode())
    assert load_agent(tmp_path / "My Agent.PY").instructions == "Café"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("agent = Agent('a'", "line 2: SyntaxError"),
        ("\nagent = Agent(prompt)", "line 3: NameError"),
        ("agent = Agent('a', greting='b')", "line 2: TypeError.*greting"),
        ("agent = Agent(None)", "line 2: TypeError: instructions must be a string"),
        ("agent = Agent('a', language='English')", "line 2: ValueError: language"),
        ("agent = Agent('a', idle_timeout=0)", "line 2: ValueError: idle_timeout"),
        ("agent = Agent('a', on_turn=lambda text, ctx: None)", "line 2: TypeError: on_turn"),
        ("import nowhere", "line 2: ModuleNotFoundError"),
        ("bot = Agent('a')", "has no `agent`"),
        ("agent = 'a'", "must be an Agent or a function, not str"),
    ],
)
def test_a_mistake_in_the_agent_file_is_given_with_its_place(tmp_path, source, message):
    (tmp_path / "shop.py").write_text(HEAD + source)
    with pytest.raises(VoiceServerError, match=rf"shop\.py.*{message}"):
        load_agent(tmp_path / "shop.py")


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + CLEAN).encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        b'PORT = "9000"\nPipeline = "Cascade"\nllm-url = "http://127.0.0.1:1/v1/"',
    ],
)
def test_a_settings_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "clean.toml").write_text(CLEAN)
    (tmp_path / "saved.toml").write_bytes(content)
    assert load_settings({}, tmp_path / "saved.toml") == load_settings({}, tmp_path / "clean.toml")


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text("port = 1\nmax_calls = 1\nthreads = 1")
    monkeypatch.setenv("VOICE_SERVER_PORT", "2")
    monkeypatch.setenv("VOICE_SERVER_MAX_CALLS", "2")
    settings = load_settings({"port": "3", "threads": None}, tmp_path / "a.toml")
    assert (settings.port, settings.max_calls, settings.threads) == (3, 2, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("port = 1\n\neagerness = 7", "line 3: eagerness: .*less than or equal to 1"),
        ("# note\nprot = 1", "line 2: prot is not a setting. Did you mean port"),
        ("port = 1\nPORT = 2", "line 2: PORT is set twice"),
        ("port = ", "not valid TOML"),
        ("#" * 2_000_000, "larger than"),
    ],
    ids=range(5),
)
def test_a_mistake_in_the_settings_file_is_given_with_its_place(tmp_path, content, message):
    (tmp_path / "a.toml").write_text(content)
    with pytest.raises(VoiceServerError, match=rf"a\.toml.*{message}"):
        load_settings({}, tmp_path / "a.toml")


def test_a_wrong_variable_is_named_and_a_misspelt_one_is_pointed_out(monkeypatch, caplog):
    monkeypatch.setenv("VOICE_SERVER_LLM_URL", "localhost:11434")
    monkeypatch.setenv("VOICE_SERVER_PIPLINE", "cascade")
    with pytest.raises(VoiceServerError, match="VOICE_SERVER_LLM_URL: must be an address"):
        load_settings({})
    assert "Did you mean VOICE_SERVER_PIPELINE?" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "missing.py"], "no agent file at missing.py"),
        (["serve", "--port", "eighty"], "--port: Input should be a valid integer"),
        (["serve", "--pipeline", "fastest"], "no pipeline named 'fastest'"),
        (["serve", "--port=0", "--llm-model", "./missing.gguf"], "no model at missing.gguf"),
        (["call", "missing.wav"], "Cannot read missing.wav"),
    ],
)
def test_the_command_explains_without_a_traceback(tmp_path, arguments, message):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert result.returncode == 1
    assert message in result.stderr and "Traceback" not in result.stderr

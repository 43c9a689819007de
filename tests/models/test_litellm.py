"""LiteLLM's proxy reads our Anthropic, Gemini and Responses requests, and passes on what it understood.

It is run only in a network namespace with nothing but loopback.
"""

import asyncio
import json
import os
import shlex
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx2
import programs
import pytest
from hosted_models import said_by, started
from stand_ins.chat_completions import ChatCompletions
from stand_ins.model_server import GREETING, INPUT_TOKENS, KEY, MODEL, Answer, text_of

from voice_server.engines.entries import with_pictures
from voice_server.engines.usage import metering
from voice_server.tasks.trajectory import Trajectory
from voice_server.testing.contracts import CITY, QUESTION, WEATHER

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
PATHS = {"anthropic": "", "gemini": "", "openai-responses": "/v1"}


class Behind(ChatCompletions):
    """Lets pass what is LiteLLM's own doing, since it is ours that is being tested."""

    def check_dialect(self, body):
        body.pop("reasoning_effort", None)
        for call in (call for message in body["messages"] for call in message.get("tool_calls", [])):
            call.pop("index", None)

    def check_schemas(self, tools, form):
        pass


def test_litellm_understands_each_engine(tmp_path, request):
    programs.needs("litellm")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        programs.needs_namespaces()
        again = shlex.join([sys.executable, "-m", "pytest", "-q", "-m", "slow", request.node.nodeid])
        subprocess.run(["unshare", "--net", "sh", "-c", f"ip link set lo up && {again}"], check=True)
        return
    with Behind() as behind:
        route = {
            "model": f"openai/{MODEL}",
            "api_base": behind.url,
            "api_key": KEY,
            "use_chat_completions_api": True,
        }
        config = {
            "model_list": [{"model_name": MODEL, "litellm_params": route}],
            "general_settings": {"master_key": KEY},
            "litellm_settings": {
                "use_chat_completions_url_for_anthropic_messages": True,
                "drop_params": True,
                "telemetry": False,
            },
        }
        (file := tmp_path / "config.yaml").write_text(json.dumps(config))
        own = {f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE} | {
            "HOME": str(tmp_path),
            "PATH": os.environ["PATH"],
        }
        url = f"http://127.0.0.1:{(port := programs.free_port())}"
        command = ["litellm", "--config", file, "--host", "127.0.0.1", "--port", port]
        with programs.started(*command, env=own, cwd=tmp_path) as proxy:
            programs.until(lambda: proxy.poll() is not None or is_up(url), 400)
            for engine, path in PATHS.items():
                asyncio.run(talks(engine, url + path, behind))
                asyncio.run(reasons(engine, url + path, behind))
    assert behind.violations == []


def is_up(url):
    try:
        return httpx2.get(f"{url}/health/liveliness", trust_env=False).is_success
    except httpx2.TransportError:
        return False


def understood(behind):
    return [(each["role"], text_of(each.get("content"))) for each in behind.accepted[-1]["messages"]]


async def talks(engine, url, behind):
    async with started(SimpleNamespace(url=url), engine) as model:
        await model.check()
        assert await said_by(model) == GREETING, engine
    assert understood(behind) == [("system", "Be brief."), ("user", "Hello.")], engine


async def reasons(engine, url, behind):
    system, trajectory = QUESTION[0], Trajectory([QUESTION[1]])
    behind.script += [Answer("Let me look.", (("weather", {"city": "Paris"}),))]
    async with started(SimpleNamespace(url=url), engine, "reasoner") as model:
        with metering() as used:
            trajectory.add_thought(thought := await model.think(QUESTION, [WEATHER]))
        (tool,) = (each["function"] for each in behind.accepted[-1]["tools"])
        assert (tool["name"], tool["description"], tool["parameters"]) == (
            "weather",
            WEATHER.description,
            CITY,
        )
        assert [(call.name, json.loads(call.arguments)) for call in thought.calls] == [
            ("weather", {"city": "Paris"})
        ]
        assert (used[0].input_tokens, used[0].output_tokens, used[0].estimated) == (INPUT_TOKENS, 4, False)
        trajectory.add_result(trajectory.open_calls[0].id, "Rain.")
        assert "Rain." in (await model.think([system, *trajectory.prompt(9999)], [WEATHER])).text, engine
        *_, asking, result = behind.accepted[-1]["messages"]
        (call,) = asking["tool_calls"]
        assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (
            "weather",
            {"city": "Paris"},
        )
        assert result["tool_call_id"] == call["id"]
        assert understood(behind)[:2] == [(each["role"], each["content"]) for each in QUESTION], engine
        assert await model.judge("Name the city.", "In Paris.", CITY) == {"city": "Paris"}, engine
        assert "response_format" in behind.accepted[-1], engine
        await model.think([{"role": "user", "content": with_pictures("Look.", [b"JPEG"])}], [])
        if engine != "gemini":  # LiteLLM does not know `inlineData` as Google's SDK spells it
            assert "data:image/jpeg;base64,SlBFRw==" in json.dumps(behind.accepted[-1]), engine

"""SIGTERM, sent to the real command."""

import asyncio

import httpx2
import pytest
from endpoints import delta, endpoint
from plugged_in import is_answered, with_fakes
from servers import eventually, in_real_time, of_type, real_server

from voice_server.errors import VoiceServerError
from voice_server.transports.webrtc.dialler import dial


@pytest.fixture
def agent(tmp_path):
    (path := tmp_path / "agent.py").write_text("from voice_server import Agent\nagent = Agent('Be brief.')")
    return path


@in_real_time
async def test_live_calls_go_on_new_ones_are_refused_and_it_exits_after_the_last(agent, tmp_path):
    with real_server(agent, env=with_fakes(tmp_path)) as (process, url):
        async with dial(url) as second, httpx2.AsyncClient(trust_env=False) as http:
            async with dial(url) as first:
                process.terminate()
                while (await http.get(f"{url}/readyz")).status_code != 503:
                    await asyncio.sleep(0.02)
                assert (await http.get(f"{url}/healthz")).status_code == 200
                with pytest.raises(VoiceServerError, match=r"503.*shutting down"):
                    async with dial(url):
                        pass
                assert await is_answered(first)
            assert await is_answered(second)
            assert process.poll() is None
        assert await asyncio.to_thread(process.wait) == 0


@pytest.mark.parametrize("twice", [False, True])
@in_real_time
async def test_the_deadline_is_announced_and_a_second_signal_does_not_wait(agent, tmp_path, twice):
    with real_server(agent, env=with_fakes(tmp_path, drain_seconds=600 if twice else 0.5)) as (process, url):
        async with dial(url) as line:
            for _ in range(1 + twice):
                await asyncio.sleep(0.3)
                process.terminate()
            assert await asyncio.to_thread(process.wait) == 0
    assert of_type(line.events, "call_ended")[0]["reason"] == "The server stopped."
    heard = "".join(event["text"] for event in of_type(line.events, "words_heard"))
    assert (heard.endswith("call again in a moment."), len(line.audible()) > 100) == (not twice, not twice)


REFUNDS = '''
import pathlib, time
from voice_server import Agent, tool

@tool(confirm="Refund it?", final=True)
def refund() -> str:
    """Refund."""
    time.sleep(SECONDS)
    pathlib.Path(__file__).with_name("refunded").touch()
    return "Refunded."

agent = Agent("", tools=[refund])
'''


@pytest.mark.parametrize("twice", [False, True])
@in_real_time
async def test_it_waits_for_an_action_whose_caller_has_gone_unless_it_is_told_twice(agent, tmp_path, twice):
    agent.write_text(REFUNDS.replace("SECONDS", "600" if twice else "3"))
    call = {"index": 0, "id": "1", "function": {"name": "refund", "arguments": "{}"}}
    with endpoint([delta(tool_calls=[call])]) as (model, _):
        env = with_fakes(tmp_path, arrangement="single", llm="openai", llm_url=model, reasoner_url=model)
        with real_server(agent, env=env) as (process, url):
            async with dial(url) as line, httpx2.AsyncClient(base_url=url, trust_env=False) as http:
                await http.post(f"{line.location}/events", json={"type": "text", "text": "A refund."})
                (asked,) = await eventually(lambda: of_type(line.events, "approval_requested"))
                yes = {"type": "approval", "approval": asked["approval"], "approved": True}
                await http.post(f"{line.location}/events", json=yes)
            for _ in range(1 + twice):
                process.terminate()
                await asyncio.sleep(0.5)
            assert await asyncio.to_thread(process.wait) == 0
    assert (tmp_path / "refunded").exists() != twice

"""Tasks over HTTP, in real processes, with a scripted reasoner."""

import asyncio
import json
import subprocess
import threading
import time

import httpx2
import pytest
from endpoints import listening, obedient
from servers import COMMAND, eventually, fake_engines, fake_server, journal_in, of_type, real_server
from tooled import Shop

from voice_server import Agent, tool
from voice_server.testing import FakeReasoner, FakeRouter, use
from voice_server.transports.webrtc.dialler import dial

AGENT_FILE = '''
import time
from pathlib import Path
from voice_server import Agent, tool
from voice_server.builtin import timers

@tool
def act(name: str, seconds: float = 0) -> str:
    """Do something that must not be done twice."""
    with Path(__file__).with_name("done").open("a") as done:
        done.write(name + " ")
    time.sleep(seconds)
    return "Did " + name

agent = Agent("Be brief.", tools=[act, timers()])
'''


def soon(condition):
    return asyncio.run(eventually(condition))


def with_tools(*tools, steps=(), **settings):
    engines = fake_engines(reasoner=FakeReasoner(steps, delay=0), router=FakeRouter())
    return fake_server(Agent("Be brief.", tools=tools), engines, **settings)


def test_kill_9_loses_no_task_or_timer_and_repeats_no_action(tmp_path):
    (agent := tmp_path / "agent.py").write_text(AGENT_FILE)
    restarted, done = threading.Event(), tmp_path / "done"

    def reasoner(body):
        request, after_result = body["messages"][1]["content"], body["messages"][-1]["role"] == "tool"
        if "before" in request or ("after" in request and "act" in request and after_result):
            restarted.wait(60)
        return obedient(body)

    hook_statuses = iter([500])
    with (
        listening(reasoner) as (url, _),
        listening(lambda _: (next(hook_statuses, 200), [])) as (hook, posts),
    ):
        flags = agent, f"--llm-url={url}", f"--reasoner-url={url}", f"--result-webhook={hook}"
        with (
            real_server(*flags) as (process, address),
            httpx2.Client(base_url=address, trust_env=False) as http,
        ):
            requests = [
                'set_timer {"after": 6, "unit": "seconds", "reminder": "tea"}',
                'act {"name": "before"}',
                'act {"name": "after"}',
                'act {"name": "during", "seconds": 600}',
            ]
            places = [http.post("/tasks", json={"text": text}).headers["location"] for text in requests]
            soon(lambda: http.get(places[0]).json()["status"] == "done")
            soon(lambda: done.exists() and len(done.read_text().split()) == 2)
            soon(lambda: "Did after" in subprocess.check_output([*COMMAND, "audit"], text=True))
            process.kill()
        restarted.set()
        with real_server(*flags) as (_, address), httpx2.Client(base_url=address, trust_env=False) as http:
            soon(lambda: len({body["id"] for _, body in posts[1:]}) == 5)
            tasks = [http.get(place).json() for place in places]
    assert [task["status"] for task in tasks] == ["done", "done", "done", "unknown"]
    assert "I don't know whether it went through" in tasks[3]["result"]
    assert sorted(done.read_text().split()) == ["after", "before", "during"]
    assert len({body["id"] for _, body in posts if "reminder: tea" in body["result"]}) == 1
    audit = map(json.loads, subprocess.check_output([*COMMAND, "audit"], text=True).splitlines())
    assert sorted(action["outcome"] for action in audit) == ["done", "done", "done", "unknown"]


@pytest.mark.parametrize("is_async", [False, True])
def test_frames_keep_coming_while_a_tool_blocks_and_the_journal_is_there_after_a_restart(is_async):
    entered, release = threading.Event(), threading.Event()

    def block() -> str:
        entered.set()
        release.wait(60)
        return "Free again."

    async def block_the_loop() -> str:
        return block()

    async def scenario():
        async with (
            with_tools(
                tool(name="block")(block_the_loop if is_async else block), steps=[use("block")]
            ) as http,
            dial(str(http.base_url)) as line,
        ):
            await http.post(f"{line.location}/events", json={"type": "text", "text": "block now"})
            await eventually(entered.is_set)
            frames = len(line.heard)
            await eventually(lambda: len(line.heard) > frames + 50)
            assert of_type(line.events, "tool_ended") == []
            release.set()
            await eventually(
                lambda: "Free again." in [e["heard"] for e in of_type(line.events, "reply_ended")]
            )
        async with fake_server() as http:
            as_a_page = {"Sec-Fetch-Site": "same-origin"}
            stored = journal_in(await http.get(f"{httpx2.URL(line.location).path}/events", headers=as_a_page))
        assert stored[: len(line.events)] == line.events and stored[-1]["type"] == "call_ended"

    asyncio.run(scenario())


def test_bad_tasks_are_refused_and_a_task_can_be_cancelled():
    def wait() -> None:
        time.sleep(5)

    async def scenario():
        async with with_tools(wait, steps=[use("wait")], max_tasks=1) as http:
            for body in ({}, [], {"text": " "}, {"text": "x" * 4001}, {"text": "a", "caller": 7}):
                assert (await http.post("/tasks", json=body)).status_code == 400
            assert (await http.post("/tasks", content='{"text": "from a foreign page"}')).status_code == 415
            assert (await http.post("/tasks", json={"text": "x" * 70_000})).status_code == 413
            assert (await http.get("/tasks/%00")).status_code == 404
            place = (await http.post("/tasks", json={"text": "wait"})).headers["location"]
            assert (await http.post("/tasks", json={"text": "wait"})).status_code == 503
            assert (await http.delete(place)).status_code == 204
            assert (await http.get(place)).json()["status"] == "cancelled"
        async with fake_server() as http:
            assert "no tools" in (await http.post("/tasks", json={"text": "wait"})).text

    asyncio.run(scenario())


def test_a_task_that_no_server_can_take_over_can_be_cancelled():
    async def scenario():
        def server():
            engines = fake_engines(reasoner=FakeReasoner(["Done."], delay=600), router=FakeRouter())
            return fake_server(Shop().agent, engines, store_words=False)

        async with server() as http:
            place = (await http.post("/tasks", json={"text": "Go."})).headers["location"]
        async with server() as http:
            assert (await http.get(place)).json()["status"] == "working"
            assert (await http.delete(place, timeout=30)).status_code == 204
            task = (await http.get(place)).json()
            assert task["status"] == "cancelled" and task["finished"]

    asyncio.run(scenario())

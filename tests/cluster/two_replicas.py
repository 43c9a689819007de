"""Started by `test_on_ray.py`, in a network namespace that has only loopback."""

import asyncio
import json
import os
import signal
import socket
import threading
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import ray
import websockets
from endpoints import listening, obedient
from ray import serve
from servers import eventually, of_type

from voice_server.cluster import application
from voice_server.transports.webrtc.dialler import dial

URL, KEY = "http://127.0.0.1:8000", os.environ["VOICE_SERVER_API_KEY"]
HEADERS = {"Authorization": f"Bearer {KEY}"}
AGENT = """
import os
from voice_server import Agent, tool
from voice_server.builtin import timers

@tool
def note(text: str) -> str:
    "Write a note."
    with open({notes!r}, "a") as notes:
        print(text, file=notes)
    return "Noted."

async def on_turn(text, ctx):
    return f"{version} {{os.getpid()}}" if text == "who" else None

agent = Agent("Be brief.", tools=[note, timers(work=True)], on_turn=on_turn)
"""
NOTES = Path("notes").absolute()


def deploy(version, reasoner_url):
    (agent := Path("agent.py")).write_text(AGENT.format(version=version, notes=str(NOTES)))
    app = application({"agent": agent, "threads": 1, "max_calls": 4, "reasoner_url": reasoner_url})
    options = {"num_replicas": 2, "autoscaling_config": None, "ray_actor_options": {"num_cpus": 0.25}}
    serve.run(app._bound_deployment.options(**options).bind(*app._bound_deployment.init_args))


async def who_holds(http, line):
    """Asked over HTTP, which Ray gives to whichever replica it likes."""
    before = len(of_type(line.events, "reply_ended"))
    response = await http.post(f"{line.location}/events", json={"type": "text", "text": "who"})
    assert response.status_code == 202, response.text
    (reply, *_) = await eventually(lambda: of_type(line.events, "reply_ended")[before:])
    version, pid = reply["heard"].split()
    return version, int(pid)


async def a_call_on_each(http, stack, version):
    lines = {}
    while len(lines) < 2:
        async with AsyncExitStack() as attempt:
            line = await attempt.enter_async_context(dial(URL, key=KEY))
            if (holder := await who_holds(http, line))[0] == version and holder not in lines:
                lines[holder] = line
                stack.push_async_exit(attempt.pop_all())
    return lines


async def a_sideband_finds_its_session(http):
    address = URL.replace("http", "ws") + "/v1/realtime"
    secret = (await http.post("/v1/realtime/client_secrets", json={})).json()["value"]
    async with websockets.connect(address, additional_headers={"Authorization": f"Bearer {secret}"}) as main:
        await main.recv()
        while not (live := [call for call in (await http.get("/calls")).json() if call["seconds"] is None]):
            await asyncio.sleep(0.2)
        for _ in range(8):
            async with websockets.connect(
                f"{address}?call_id={live[0]['id']}", additional_headers=HEADERS
            ) as side:
                await side.send('{"type": "session.update", "session": {"type": "realtime"}}')
                while json.loads(await side.recv())["type"] != "session.updated":
                    pass


async def an_update_drops_no_call(http, reasoner_url):
    async with AsyncExitStack() as stack:
        old = await a_call_on_each(http, stack, "old")
        updating = asyncio.create_task(asyncio.to_thread(deploy, "new", reasoner_url))
        newest = None
        while newest != "new":
            async with dial(URL, key=KEY) as line:
                newest, _ = await who_holds(http, line)
            assert [await who_holds(http, line) for line in old.values()] == [*old]
        for _ in range(3):
            assert [await who_holds(http, line) for line in old.values()] == [*old]
    await updating
    await eventually(lambda: not any(Path(f"/proc/{pid}/fd/0").exists() for _, pid in old))
    print("Updated")


async def a_death_loses_only_its_own_calls(http, thinking):
    async with AsyncExitStack() as stack:
        ((_, doomed), lost), (survivor, kept) = (await a_call_on_each(http, stack, "new")).items()

        async def order(text):
            await http.post(f"{lost.location}/events", json={"type": "text", "text": text})

        later = {"after": 12, "unit": "seconds", "request": 'note {"text": "timer"}'}
        await order(f"do_later {json.dumps(later)}")
        await eventually(lambda: [task for task in of_type(lost.events, "task") if task["status"] == "done"])
        thinking.clear()
        await order('note {"text": "task"}')
        await eventually(lambda: len(of_type(lost.events, "routed")) == 2)
        await asyncio.sleep(1)
        os.kill(doomed, signal.SIGKILL)
        await asyncio.sleep(1)
        thinking.set()
        assert not NOTES.exists()
        await eventually(lambda: NOTES.exists() and len(NOTES.read_text().split()) >= 2)
        assert await who_holds(http, kept) == survivor
        assert (await http.post(f"{lost.location}/events", json={"type": "a"})).status_code == 409
        assert "routed" in (await http.get(f"{lost.location}/events")).text
        await asyncio.sleep(5)
    assert sorted(NOTES.read_text().split()) == ["task", "timer"]
    print("Survived")


async def replicas_follow_their_limit(reasoner_url):
    app = application({"agent": Path("agent.py"), "threads": 1, "max_calls": 2, "reasoner_url": reasoner_url})
    deployment = app._bound_deployment
    quickly = {
        "upscale_delay_s": 0,
        "metrics_interval_s": 0.5,
        "look_back_period_s": 1,
        "initial_replicas": 1,
    }
    scaling = deployment._deployment_config.autoscaling_config.model_dump() | quickly
    options = {"autoscaling_config": scaling, "ray_actor_options": {"num_cpus": 0.25}}
    await asyncio.to_thread(serve.delete, "default")
    await asyncio.to_thread(serve.run, deployment.options(**options).bind(*deployment.init_args))

    def replicas():
        return sum(serve.status().applications["default"].deployments["voice-server"].replica_states.values())

    # Ray's own policy would keep one replica for two requests.
    async with dial(URL, key=KEY), dial(URL, key=KEY):
        while await asyncio.to_thread(replicas) < 2:
            await asyncio.sleep(0.5)
    print("Scaled")


async def main():
    (thinking := threading.Event()).set()
    with listening(lambda body: thinking.wait() and obedient(body)) as (reasoner_url, _):
        await asyncio.to_thread(deploy, "old", reasoner_url)
        async with httpx2.AsyncClient(base_url=URL, headers=HEADERS, trust_env=False, timeout=60) as http:
            await a_sideband_finds_its_session(http)
            await an_update_drops_no_call(http, reasoner_url)
            await a_death_loses_only_its_own_calls(http, thinking)
            await replicas_follow_their_limit(reasoner_url)


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not see a network."
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
    asyncio.run(asyncio.wait_for(main(), 300))

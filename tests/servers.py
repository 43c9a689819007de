"""Real servers on loopback: in this process with fake engines, or as the command with real ones."""

import asyncio
import functools
import gc
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx2
from aiortc import AudioStreamTrack
from scenarios import AGENT

from voice_server.engines.engines import Engines
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.service import Service
from voice_server.server.serving import listen, serving
from voice_server.settings import Settings
from voice_server.testing import (
    FakeChatModel,
    FakeDetector,
    FakeReasoner,
    FakeRecogniser,
    FakeRouter,
    FakeSynthesiser,
)
from voice_server.transports.webrtc.peer import gather, new_peer

COMMAND = [sys.executable, "-m", "voice_server"]


def in_real_time(test):
    @functools.wraps(test)
    def running(*args, **kwargs):
        gc.freeze()  # as the command does: a full collection of all that earlier tests loaded breaks up audio
        try:
            asyncio.run(asyncio.wait_for(test(*args, **kwargs), 90))
        finally:
            gc.unfreeze()

    return running


def fake_engines(**engines):
    fakes = {
        "detector": FakeDetector(),
        "recogniser": FakeRecogniser(),
        "chat_model": FakeChatModel(delay=0),
        "synthesiser": FakeSynthesiser(),
    }
    return Engines(**fakes | engines)


def with_steps(*steps):
    return fake_engines(router=FakeRouter(), reasoner=FakeReasoner(steps, delay=0))


@asynccontextmanager
async def fake_server(agent=AGENT, engines=None, **options):
    settings = Settings(**{"port": 0, "echo_cancellation": False, "max_calls": 8} | options)
    with listen(settings) as listener:
        async with (
            serving(
                Service(AgentResolver(agent), "test", engines or fake_engines(), settings), listener
            ) as url,
            httpx2.AsyncClient(base_url=url, trust_env=False) as http,
        ):
            yield http


@contextmanager
def real_server(*arguments, within=(), **options):
    """Yields the process and its address."""
    command = [*within, *COMMAND, "serve", "--port=0", *map(str, arguments)]
    # By chance, Piper would now and then say a word so that Whisper mishears it.
    no_chance = json.dumps({"piper": {"noise_scale": 0, "noise_w_scale": 0}})
    options["env"] = {"VOICE_SERVER_ENGINE_OPTIONS": no_chance, **(options.get("env") or os.environ)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, address_from(process)
        finally:
            process.terminate()
            try:
                process.wait(3)
            except subprocess.TimeoutExpired:  # it is draining a call that the test has left
                process.terminate()


def address_from(process):
    for line in process.stdout:
        if found := re.search(r"https?://\S+", line):
            return found[0]
    raise AssertionError("The server ended before it was ready.")


async def eventually(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (result := condition()):
            await asyncio.sleep(0.02)
    return result


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def journal_in(response):
    return [json.loads(line) for line in response.text.splitlines()]


async def newest_journal(http):
    """Once that call has ended."""
    while True:
        await asyncio.sleep(0.1)
        if (calls := (await http.get("/calls")).json()) and not calls[0]["live"]:
            return journal_in(await http.get(f"/calls/{calls[0]['id']}/events"))


async def an_offer():
    peer = new_peer()
    peer.addTrack(AudioStreamTrack())
    offer = await gather(peer, await peer.createOffer(), "127.0.0.1")
    await peer.close()
    return offer


@functools.cache
def every_route():
    """Methods and paths, read from the application so that no new route is missed."""

    def leaves(routes):
        for route in routes:
            if router := getattr(route, "original_router", None):
                yield from leaves(router.routes)
            elif hasattr(route, "endpoint"):
                yield route

    return [
        (method, re.sub(r"{\w+}", "unknown", route.path))
        for route in leaves(Service(AgentResolver(AGENT), "test", fake_engines(), Settings()).app.routes)
        for method in sorted(getattr(route, "methods", ["WS"]))
    ]

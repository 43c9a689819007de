"""Each page's Python is run, top to bottom, and every agent, hook and tool in it is used in a call."""

import asyncio
import json
import os
import re
import runpy
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import httpx2
import pytest
from fastapi import Depends
from plugged_in import with_fakes
from programs import free_port, needs, started, until
from websockets.sync.client import connect

import voice_server
from voice_server import Agent, CallInfo, CallRefused, computer, details, testing
from voice_server.testing import FakeReasoner, simulate, use

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    and page.name != "hooks.md"  # tests/hooks/test_manual.py runs each of its snippets alone
}
IMPORTED_EARLIER = {
    name: getattr(package, name)
    for package in (voice_server, computer, details, testing)
    for name in package.__all__
} | {
    "Annotated": Annotated,
    "Depends": Depends,
    "dataclass": dataclass,
    "partial": partial,
    "replace": replace,
}
THE_READERS_OWN = {
    "SHOPS": {"100": Agent("You sell bikes.")},
    "greeting_for": lambda caller: f"Hello {caller}.",
    "balance_of": lambda account: f"The account {account} is empty.",
    "User": object,
    "current_user": lambda: None,
}
ORDERS_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("orders", log_level="CRITICAL")

@server.tool()
def refund(order_id: str) -> str:
    return "Refunded."

server.run()
"""
SIGN_IN = """
from types import SimpleNamespace as User
from typing import Annotated
from fastapi import Depends

def current_user():
    return User(id="17", name="Ada")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's working folder, with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOP_DATABASE", str(tmp_path / "shop.db"))
    for name in ("notes", "handbook"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "hours.md").write_text("We open at nine.")
    (tmp_path / "orders.py").write_text(ORDERS_SERVER)
    return tmp_path


def run_page(page, blocks=None, **own):
    """Run a page's Python, or its first `blocks`, and return the names that it defines."""
    names = IMPORTED_EARLIER | THE_READERS_OWN | {"__name__": __name__} | own
    for block in PAGES[page][:blocks]:
        runnable = block.replace("Agent(...,", 'Agent("",').replace('"mine"', '"piper"')
        exec(compile(runnable, page, "exec"), names)
    return names


def converse(agent, *turns, steps=(), call=None, **settings):
    """Type each turn. Return what was heard after each, and the tools that ran."""

    async def conversation():
        async with simulate(agent, call=call, reasoner=FakeReasoner(steps), **settings) as caller:
            heard = []
            await caller.wait()
            for turn in turns:
                before = len(caller.heard)
                caller.type(turn)
                await asyncio.sleep(0.5)
                await caller.wait()
                heard.append(caller.heard[before:].strip())
            assert not caller.events("error")
            return heard, [name for name, _ in caller.tools_run]

    return testing.run(conversation())


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(page, folder, monkeypatch):
    needs(*["chromium", "Xvfb", "xdotool", "xedit", "bwrap"] * (page == "computer.md"))
    own = {"agent": runpy.run_path(str(ROOT / "examples/shop.py"))["agent"]} if page == "testing.md" else {}
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(folder))
        names = run_page(page, **own)
    for test in [value for name, value in names.items() if name.startswith("test_")]:
        test()

    async def call(agent):
        info = CallInfo(to_number="100", metadata={"name": "Ada"})
        async with simulate(agent, call=info) as caller:
            await asyncio.sleep(5)
            assert await caller.ask("Good morning.", typed=True) and not caller.events("error")

    if agent := names.get("agent"):
        with_files = "documents=" in "".join(PAGES[page])  # their indexer is a process, on the real clock
        (asyncio.run if with_files else testing.run)(call(agent))


@pytest.mark.parametrize("page", ["README.md", "tools.md"])
def test_the_refund_runs_after_a_yes(page):
    steps = [use("refund", order_id="412", amount=20)]
    (question, result), ran = converse(run_page(page, 1)["agent"], "I want a refund.", "Yes.", steps=steps)
    assert "Refund twenty dollars on order" in question and "Refunded twenty dollars." in result
    assert ran == ["refund"]


def test_an_order_is_looked_up_unasked():
    agent, steps = run_page("tools.md", 1)["agent"], [use("order_status", order_id="412")]
    (heard,), _ = converse(agent, "Where is my order?", steps=steps)
    assert "arrives on Tuesday." in heard


def test_a_hook_answers_in_the_models_place():
    (heard,), _ = converse(run_page("agents.md", 1)["agent"], "What are your opening hours?")
    assert heard == "We are open from nine to six."


def test_a_function_of_the_call_greets_a_known_number_and_refuses_another():
    agent = run_page("agents.md")["agent"]

    async def greeting(number):
        async with simulate(agent, call=CallInfo(caller="Ada", to_number=number)) as caller:
            await caller.wait()
            return caller.heard

    assert testing.run(greeting("100")) == "Hello Ada."
    with pytest.raises(CallRefused, match="know that number"):
        testing.run(greeting("200"))


def test_the_phone_hook_collects_digits_and_hangs_up():
    agent = Agent("", on_turn=run_page("phones.md")["on_turn"])

    async def conversation():
        async with simulate(agent, call=CallInfo("sip")) as caller:
            caller.type("My balance, please.")
            await asyncio.sleep(5)
            caller.press("123456")
            await asyncio.sleep(10)
            caller.type("Goodbye.")
            await asyncio.sleep(5)
            return caller.heard, caller.events("call_ended")

    heard, ended = testing.run(conversation())
    assert (
        re.fullmatch(r"Please enter your account number\. The account .+ is empty\. Goodbye!", heard)
        and ended
    )


def test_the_call_back_tool_saves_a_confirmed_number_and_time():
    saved = []
    names = run_page("details.md", save=lambda *details: saved.append(details))
    turns = ("Call me back tomorrow at ten in the morning.", "202 555 0177", "Yes.", "Yes.")
    heard, _ = converse(Agent("", tools=[names["call_me_back"]]), *turns, steps=[use("call_me_back")])
    assert [(phone, when.hour) for phone, when in saved] == [("+12025550177", 10)]
    assert "We will ring you on" in heard[-1]


def test_the_tutorials_hook_and_tools_do_as_it_says(folder, capsys):
    names = run_page("tutorial.md")
    agent = Agent("", on_turn=names["on_turn"], tools=[names["book_appointment"], names["talk_to_a_person"]])
    patient = CallInfo("sip", from_number="+12025550177")
    (warning,), _ = converse(agent, "I have chest pain.")
    assert warning.startswith("That may be an emergency.")
    turns = ("Book me in for tomorrow at three", "No, make it four", "Yes.")
    heard, _ = converse(agent, *turns, steps=[use("book_appointment")], call=patient)
    assert "You are booked for" in heard[-1] and re.match(r"\+12025550177 \S+ 16:00", capsys.readouterr().out)
    steps = [use("talk_to_a_person")]
    (heard,), ran = converse(
        agent, "A person, please.", steps=steps, call=patient, allowed_destinations="100"
    )
    assert ran == ["talk_to_a_person"] and "Nobody is free just now." in heard


def test_the_built_in_tools_work_in_one_task(folder, monkeypatch):
    """`web` and `webhook` name other hosts, so they are offered and not called."""
    needs("bwrap")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    agent = Agent("", tools=run_page("builtin-tools.md", 1)["tools"])
    steps = [
        use("write_file", path="order.txt", text="412"),
        use("run_shell", command="grep 412 order.txt"),
        use("refund", order_id="412"),
    ]

    async def conversation():
        async with simulate(agent, reasoner=FakeReasoner(steps)) as caller:
            question = await caller.ask("Write a file, and refund it.", typed=True) + await caller.wait()
            await caller.ask("Yes.", typed=True)
            await caller.wait()
            return question, [(event.tool, event.outcome) for event in caller.events("tool_ended")]

    question, outcomes = asyncio.run(conversation())
    assert "Refund order" in question
    assert outcomes == [("write_file", "done"), ("run_shell", "done"), ("refund", "done")]


def test_the_mounted_agent_greets_the_user_who_is_signed_in(folder):
    (folder / "shop.py").write_text(SIGN_IN + PAGES["embedding.md"][0])
    address = f"127.0.0.1:{(port := free_port())}"

    def is_ready():
        assert server.poll() is None
        try:
            return httpx2.get(f"http://{address}/voice/readyz", trust_env=False).is_success
        except httpx2.TransportError:
            return False

    with started(
        sys.executable, "-m", "uvicorn", "shop:app", "--port", port, env=with_fakes(folder)
    ) as server:
        until(is_ready)
        with connect(f"ws://{address}/voice/v1/realtime?model=any", proxy=None) as socket:
            socket.send(json.dumps({"type": "response.create"}))
            events = map(json.loads, socket)
            said = next(each for each in events if each["type"] == "response.output_audio_transcript.done")
    assert said["transcript"] == "Hello Ada!"

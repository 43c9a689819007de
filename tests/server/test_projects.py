"""Applications that share a store, as docs/embedding.md and `voice-server serve` make them."""

import asyncio
import json
import runpy
import shutil
import socket
import time
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn
from plugged_in import with_fakes
from servers import eventually, fake_engines, in_real_time, journal_in, of_type, real_server
from stored import command, query

from voice_server.engines.engines import Engines
from voice_server.errors import VoiceServerError
from voice_server.testing import FakeReasoner, FakeRouter, use
from voice_server.transports.webrtc.dialler import dial

USER = uuid.UUID(int=1)
FORMAT_1 = Path(__file__).parents[1] / "store/format-1.db"
APPLICATION = '''
import asyncio, uuid
from pathlib import Path
from fastapi import FastAPI
from voice_server import Agent, tool
from voice_server.embedding import mount

@tool(final=True)
async def balance() -> str:
    """Look it up."""
    return "You owe NAME nothing."

@tool(final=True, confirm="Refund it?")
async def refund() -> str:
    """Refund."""
    await asyncio.sleep(1.5)
    Path(__file__).with_name("refunded").touch()
    return "Refunded."

def signed_in():
    return {"caller": uuid.UUID(int=1)}

app = FastAPI()
agent = Agent("", tools=[balance, refund])
voice = mount(app, "/voice", agent, authenticate=signed_in, operator=lambda: True)
'''


@pytest.fixture(params=["shared", "chosen"])
def store(request, data_dir, tmp_path, monkeypatch):
    """The folder that all of a user's projects share, or one that is named."""
    if request.param == "chosen":
        return data_dir
    monkeypatch.delenv("VOICE_SERVER_DATA_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (folder := tmp_path / "voice-server").mkdir()
    return folder


def written(folder, text=APPLICATION, name="shop.py"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(text.replace("NAME", folder.name))
    return folder / name


@asynccontextmanager
async def running(file, step="balance"):
    engines = fake_engines(router=FakeRouter(), reasoner=FakeReasoner([use(step)], delay=0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engines, "chosen_by", lambda *_, **__: engines)
        names = runpy.run_path(str(file))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(names["app"], log_level="error", ws="websockets-sansio"))
        serving = asyncio.create_task(server._serve([listener]))
        await eventually(lambda: server.started)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/voice"
        try:
            async with httpx2.AsyncClient(base_url=url, trust_env=False) as http:
                http.voice = names["voice"]
                yield http
        finally:
            server.should_exit = True
            await serving


async def leave_a_result(file, store):
    async with running(file) as http:
        task = (await http.post("/tasks", json={"text": "My balance.", "caller": str(USER)})).json()["id"]
        await eventually(lambda: query(store, "SELECT 1 FROM tasks WHERE id = ? AND finished", task))
    return task


async def told(http):
    """What the user is told as they call, and that call."""
    async with dial(str(http.base_url)) as line:
        await asyncio.sleep(1.5)
        journal = journal_in(await http.get(f"{line.location}/events"))
    return " ".join(event["text"] for event in of_type(journal, "say_requested")), line.location[-32:]


@in_real_time
async def test_one_applications_user_and_operator_reach_nothing_of_anothers(tmp_path, store):
    bank, gym = written(tmp_path / "bank"), written(tmp_path / "gym")
    task = await leave_a_result(bank, store)
    async with running(gym) as http:
        words, gyms_call = await told(http)
        assert words == "" and (await http.get(f"/tasks/{task}")).status_code == 404
    with (moved := Path(shutil.move(bank.parent, tmp_path / "moved"), "shop.py")).open("a") as file:
        file.write("# and edited")
    async with running(moved) as http:
        words, own_call = await told(http)
        assert "You owe bank nothing." in words
        await eventually(lambda: query(store, "SELECT count(to_post) FROM calls") == [(2,)])
        assert [call["id"] for call in (await http.get("/calls")).json()] == [own_call]
        assert (await http.get(f"/calls/{gyms_call}/events")).status_code == 404
        assert "--project" in (await asyncio.to_thread(command, "forget", "--caller", USER)).stderr
        assert await http.voice.forget(call_id=gyms_call) == 0 and await http.voice.forget(caller=USER) == 1
    assert query(store, "SELECT id FROM calls UNION SELECT id FROM tasks") == [(gyms_call,)]
    assert command("forget", "--caller", USER, cwd=moved.parent).returncode == 1
    assert command("forget", "--caller", USER, "--project", gym).returncode == 0


@in_real_time
async def test_a_copy_is_a_new_project_in_the_shared_store_and_a_deployment_in_another(tmp_path, store):
    task = await leave_a_result(written(tmp_path / "bank"), store)
    async with running(shutil.copytree(tmp_path / "bank", tmp_path / "copy") / "shop.py") as http:
        assert (await http.get(f"/tasks/{task}")).is_success == (store.name != "voice-server")
    async with running(tmp_path / "bank/shop.py") as http:
        assert (await http.get(f"/tasks/{task}")).is_success


@in_real_time
async def test_a_file_that_moves_alone_or_loses_its_id_file_is_known_again(tmp_path, store):
    task = await leave_a_result(file := written(tmp_path / "bank"), store)
    moved = file.rename(tmp_path / "renamed.py")
    for _ in range(2):
        async with running(moved) as http:
            assert (await http.get(f"/tasks/{task}")).is_success
        (tmp_path / ".voice-server-project").unlink()


@in_real_time
async def test_format_1_rows_of_an_untitled_application_are_read_and_told_to_nobody_until_claimed(
    tmp_path, store
):
    shutil.copyfile(FORMAT_1, store / "voice-server.db")
    for table in ("calls", "tasks", "timers"):
        query(store, f"UPDATE {table} SET agent = 'FastAPI at /voice', caller = ?", str(USER))
    query(store, "UPDATE tasks SET delivery = 'pending', finished = ?", time.time())
    query(store, "UPDATE timers SET due = ?", time.time() + 3600)  # or its reminder is told first
    ((task, call), *_), file = query(store, "SELECT id, call_id FROM tasks"), written(tmp_path / "bank")
    async with running(file) as http:
        assert (await told(http))[0] == ""
        assert [
            (await http.get(path)).status_code for path in (f"/tasks/{task}", f"/calls/{call}/events")
        ] == [200] * 2
        await eventually(lambda: query(store, "SELECT count(to_post) FROM calls") == [(2,)])
        with pytest.raises(VoiceServerError, match=r"is left.*projects --merge 'FastAPI at /voice'"):
            await http.voice.forget(caller=USER)
    assert "is left" in command("forget", "--caller", USER, cwd=file.parent).stderr
    assert (
        "FastAPI"
        not in command("projects", "--merge", "FastAPI at /voice", "--into", file).stdout.split()[:8]
    )
    async with running(file) as http:
        assert "Refunded twenty dollars." in (await told(http))[0]


@in_real_time
async def test_forget_names_what_a_file_stored_before_it_was_renamed_and_edited(tmp_path, store):
    await leave_a_result(file := written(tmp_path / "bank"), store)
    file.unlink()
    async with running(written(file.parent, f"{APPLICATION}# edited", "main.py")) as http:
        with pytest.raises(VoiceServerError, match=r"is left.*projects --merge"):
            await http.voice.forget(caller=USER)


@in_real_time
async def test_an_id_file_that_arrives_later_does_not_part_a_deployment_from_its_data(tmp_path, data_dir):
    task = await leave_a_result(file := written(tmp_path / "bank"), data_dir)
    file.with_name(".voice-server-project").write_text('{"shop.py: FastAPI at /voice": "from a laptop"}')
    async with running(file) as http:
        assert (await http.get(f"/tasks/{task}")).is_success


AGENT_FILE = "from voice_server import Agent, builtin\nagent = Agent('', tools=[builtin.timers()])"
ENDPOINTS = {"reasoner_url": "http://127.0.0.1:9/v1"}


@in_real_time
async def test_the_agent_file_that_wrote_format_1_still_has_its_calls_tasks_and_timers(tmp_path, store):
    shutil.copyfile(FORMAT_1, store / "voice-server.db")
    file = written(tmp_path / "shop", AGENT_FILE)
    for table in ("calls", "tasks", "timers"):
        query(
            store, f"UPDATE {table} SET agent = ?", str(file) if store.name == "voice-server" else file.name
        )
    query(store, "UPDATE timers SET due = 0")
    (task, call), *_ = query(store, "SELECT id, call_id FROM tasks")
    with real_server(file, env=with_fakes(tmp_path, **ENDPOINTS)) as (_, url):
        async with httpx2.AsyncClient(base_url=url, trust_env=False) as http:
            assert [each["id"] for each in (await http.get("/calls")).json()] == [call]
            assert (await http.get(f"/tasks/{task}")).json()["result"] == "Refunded twenty dollars."
            await eventually(lambda: query(store, "SELECT 1 FROM tasks WHERE result LIKE '%Ring the shop.'"))
    moved = shutil.move(file.parent, tmp_path / "moved") / "shop.py"
    query(store, "UPDATE calls SET seen = 0")
    with real_server(moved, env=with_fakes(tmp_path, retention_days=1, **ENDPOINTS)):
        await eventually(lambda: not query(store, "SELECT 1 FROM calls"), 10)


@pytest.mark.parametrize("content", ["<<<<<<< HEAD", "[]", '{"shop.py": 1}'])
def test_a_damaged_id_file_is_named_and_left_alone(tmp_path, content):
    (path := tmp_path / ".voice-server-project").write_text(content)
    done = command("chat", written(tmp_path, AGENT_FILE), env=with_fakes(tmp_path, **ENDPOINTS), input="")
    assert f"Cannot read {path}" in done.stderr and path.read_text() == content


@in_real_time
async def test_a_mounted_server_that_stops_lets_an_agreed_action_end(tmp_path):
    async with running(written(tmp_path / "bank"), "refund") as http, dial(str(http.base_url)) as line:
        events = f"/calls/{line.location[-32:]}/events"
        await http.post(events, json={"type": "text", "text": "A refund."})
        (asked,) = await eventually(lambda: of_type(line.events, "approval_requested"))
        await http.post(events, json={"type": "approval", "approval": asked["approval"], "approved": True})
    assert (tmp_path / "bank/refunded").exists()
    assert json.loads(command("export").stdout)[0]["summary"].endswith("Result: Refunded.")

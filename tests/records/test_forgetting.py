"""`forget` leaves nothing, or says what it has left."""

import asyncio
import json

import pytest
from servers import eventually, fake_server, in_real_time, with_steps
from stored import command, query

from benchmarks.transports.callers import by_sip, free_udp_port
from voice_server import Agent, builtin, tool
from voice_server.testing import use
from voice_server.transports.webrtc.dialler import Line, dial


def forget(*arguments):
    return asyncio.to_thread(command, "forget", *arguments)


def reported(data_dir, count=1):
    return eventually(lambda: query(data_dir, "SELECT count(to_post) FROM calls") == [(count,)])


@pytest.mark.parametrize("is_up", [True, False])
@in_real_time
async def test_another_nodes_recording_goes_too_or_is_named(data_dir, tmp_path, monkeypatch, is_up):
    monkeypatch.setenv("VOICE_SERVER_DATABASE_URL", f"sqlite:///{data_dir}/voice-server.db")
    async with fake_server(record=True, data_dir=tmp_path) as http:
        async with dial(str(http.base_url)) as line:
            await asyncio.sleep(1.2)
        await reported(data_dir)
        (recording,) = (tmp_path / "recordings").iterdir()
        done = is_up and await forget("--call", line.location[-32:])
    done = done or await forget("--call", line.location[-32:])
    assert (done.returncode == 0, recording.exists(), recording.name in done.stderr) == (
        is_up,
        *[not is_up] * 2,
    )
    async with fake_server(data_dir=tmp_path):
        await eventually(lambda: not recording.exists())


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        ("2001", "2001"),
        ("442079460000", "+44 20 7946 0000"),
        ("02079460000", "+442079460000"),
        ("+442079460000", "020 7946 0000"),
    ],
)
@in_real_time
async def test_a_number_is_found_however_the_trunk_wrote_it(data_dir, stored, given):
    async with fake_server(sip_port=(port := free_udp_port()), sip_peers="127.0.0.1"):
        for number in (stored, "2002"):
            async with by_sip(port, Line(), number=number):
                await asyncio.sleep(0.2)
        await reported(data_dir, 2)
    assert command("forget", "--caller", given).returncode == 0
    assert [report["from_number"] for report in json.loads(command("export").stdout)] == ["2002"]


@in_real_time
async def test_a_running_task_is_named_and_then_goes_with_its_timer_and_its_files(data_dir, tmp_path):
    may_end = []

    @tool
    async def work() -> str:
        """Work."""
        await eventually(lambda: may_end)
        return "Done."

    steps = (
        use("write_file", path="a", text="b"),
        use("set_timer", after=2, unit="hours", reminder="c"),
        use("work"),
    )
    agent = Agent("", tools=[work, builtin.timers(), builtin.workspace(tmp_path, write=True)])
    async with fake_server(agent, with_steps(*steps)) as http:
        task = (await http.post("/tasks", json={"text": "Work.", "caller": "ann"})).json()["id"]
        await eventually(lambda: query(data_dir, "SELECT 1 FROM actions WHERE tool = 'work'"))
        assert f"task {task} is still at work" in (await forget("--caller", "ann")).stderr
        may_end.append(True)
        await eventually(lambda: query(data_dir, "SELECT 1 FROM tasks WHERE finished"))
        assert list(data_dir.glob("callers/**/a")) and (await forget("--caller", "ann")).returncode == 0
    left = [query(data_dir, f"SELECT * FROM {table}") for table in ("tasks", "timers", "actions", "files")]
    assert left == [[]] * 4 and not list(data_dir.glob("callers/*"))


@in_real_time
async def test_retention_spares_what_can_go_on_and_takes_what_never_will(data_dir):
    agent = Agent("", tools=[builtin.timers()])
    timer = use("set_timer", after=20, unit="hours", reminder="tea")
    async with fake_server(agent, with_steps(timer, "Set.")) as http:
        for count, text in enumerate(("done", "running", "broken off"), 1):
            await http.post("/tasks", json={"text": text})
            await eventually(lambda n=count: query(data_dir, "SELECT count(finished) FROM tasks") == [(n,)])
    query(data_dir, "UPDATE tasks SET created = 1, finished = 2")
    query(data_dir, "UPDATE tasks SET finished = NULL, status = 'working' WHERE request != 'done'")
    query(data_dir, "UPDATE tasks SET delivery = 'told' WHERE request = 'broken off'")
    async with fake_server(Agent(""), retention_days=1):
        await eventually(lambda: query(data_dir, "SELECT request FROM tasks") == [("running",)], 10)
    assert query(data_dir, "SELECT text FROM timers") == [("tea",)]


@in_real_time
async def test_two_tenants_user_1_are_not_forgotten_together_unasked(data_dir):
    async with fake_server(
        Agent("", tools=[builtin.timers()]), with_steps("No.", "No."), api_key="k"
    ) as http:
        http.headers["Authorization"] = "Bearer k"
        for tenant in "AB":
            who = {"caller": "1", "metadata": {"tenant": tenant}}
            await http.post("/tasks", json=who | {"text": tenant})
            async with dial(str(http.base_url), key=(await http.post("/tokens", json=who)).json()["token"]):
                pass
        await reported(data_dir, 2)
    for verb in ("forget", "export"):
        assert '{"tenant": "A"} or {"tenant": "B"}' in command(verb, "--caller", "1").stderr
    assert command("forget", "--caller", "1", "--metadata", '{"tenant": "A"}').returncode == 0
    assert [each["metadata"] for each in json.loads(command("export", "--caller", "1").stdout)] == [
        {"tenant": "B"}
    ]
    assert query(data_dir, "SELECT request FROM tasks") == [("B",)]

"""A store that fails while calls go on."""

import asyncio
import subprocess
from pathlib import Path

import httpx2
from plugged_in import is_answered, with_fakes
from programs import needs_namespaces, postgres
from servers import eventually, fake_server, in_real_time, of_type, real_server

from voice_server.store.recordings import read_caller, recording_path
from voice_server.transports.webrtc.dialler import dial


async def until_readiness(http, expected):
    while (await http.get("/readyz")).json() != expected | {"calls": 1, "limit": 8}:
        await asyncio.sleep(0.1)


async def answers_and_reports(line):
    assert await is_answered(line)
    return {error["source"] for error in await eventually(lambda: of_type(line.events, "error"))}


@in_real_time
async def test_an_absent_database_stops_neither_the_start_nor_a_call_and_is_caught_up_with():
    with postgres() as database:
        database.stop()
        async with fake_server(database_url=database.url) as http:
            async with dial(str(http.base_url)) as line:
                assert await answers_and_reports(line) == {"store"}
                await until_readiness(http, {"status": "ready", "degraded": ["store"]})
                assert 'voice_server_degraded{part="store"} 1.0' in (await http.get("/metrics")).text
                assert (await http.get("/calls")).status_code == 503
                await asyncio.to_thread(database.start)
                await until_readiness(http, {"status": "ready"})
            while (await http.get("/calls")).json()[0]["seconds"] is None:
                await asyncio.sleep(0.1)
        async with fake_server(database_url=database.url) as http:
            assert "how are you?" in (await http.get(f"/calls/{line.location[-32:]}/events")).text


@in_real_time
async def test_a_full_disk_stops_no_call_which_is_written_once_there_is_room(tmp_path, data_dir):
    needs_namespaces()
    (agent := tmp_path / "agent.py").write_text("from voice_server import Agent\nagent = Agent('Be brief.')")
    small_disk = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=4m none "$0" && exec "$@"',
        data_dir,
    ]
    with real_server(agent, within=small_disk, env=with_fakes(tmp_path, record=True)) as (process, url):
        filler = f"of=/proc/{process.pid}/root{data_dir}/filler"
        assert b"No space" in subprocess.run(["dd", "if=/dev/zero", filler], capture_output=True).stderr
        async with dial(url) as line:
            await eventually(lambda: len(of_type(line.events, "error")) == 2)
            assert await answers_and_reports(line) == {"store", "recording"}
        await asyncio.sleep(3)  # past the call's own last try
        (data_dir_there := Path(f"/proc/{process.pid}/root{data_dir}")).joinpath("filler").unlink()
        async with httpx2.AsyncClient(base_url=url, trust_env=False) as http:
            while "call_ended" not in (stored := (await http.get(f"{line.location}/events")).text):
                await asyncio.sleep(0.1)
        recording = recording_path(data_dir_there, line.location[-32:])
        assert "how are you?" in stored
        await eventually(lambda: recording.stat().st_size > 64_000 and read_caller(recording).any())

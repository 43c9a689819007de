import asyncio
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from voice_server.builtin import shell
from voice_server.builtin.sandbox import sandbox
from voice_server.tools.tool import ToolError

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def start(folder, use):
    opened = []

    def start(**limits):
        opened.append(toolset := sandbox(folder, **limits))
        tools = asyncio.run(toolset.open())

        def run(command, **more):
            return use(tools, "run_shell", command=command, **more)

        run.python = lambda code: use(tools, "run_python", code=code)
        return run

    yield start
    for toolset in opened:
        asyncio.run(toolset.aclose())
    assert shells() == []


def shells():
    return [thread for thread in threading.enumerate() if thread.name == "shell"]


def test_python_prints_writes_to_the_workspace_and_reports_mistakes(start, folder):
    run = start(shared=True)
    assert run.python("open('a', 'w').write('é'); print(6 * 7)\n#" + "x" * 140_000) == "42"
    assert (folder / "a").read_text() == "é"
    with pytest.raises(ToolError, match="ZeroDivisionError"):
        run.python("1 / 0")


def test_each_call_keeps_its_own_shell_past_the_thread_that_started_it(start):
    run = start()
    with ThreadPoolExecutor() as pool:
        pool.submit(run, "mkdir sub; cd sub; X=1").result()
    with pytest.raises(ToolError, match="Exit status 2"):
        run("echo 'unclosed")
    assert run("cat; echo $PWD $X") == "/workspace/sub 1"
    assert run("echo $PWD $X", call_id="other") == "/workspace"
    assert run("cat /proc/$$/cmdline; echo end").endswith("end")
    with pytest.raises(ToolError, match="Exit status 3"):
        run("exit 3")
    assert "restarted" in run("true")


def test_nothing_of_the_host_is_in_reach(start, folder, site, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    (secret := folder.parent / "secret").write_text("hunter2")
    run = start()
    assert "hunter2" not in run(f"env; cat {secret} ../secret /proc/*/environ; true")
    for command in (
        f"ls {folder.parent}",
        f"ls {__file__}",
        "touch /a",
        f"echo >/dev/tcp/127.0.0.1/{site.port}",
    ):
        with pytest.raises(ToolError):
            run(command)
    assert site.requests == []
    assert run("grep CapEff /proc/self/status").split()[1] == "0" * 16
    for path in ("'/usr/bin'", "'/proc'", "os.__file__"):
        assert run.python(f"import os; print(os.statvfs({path}).f_flag & os.ST_RDONLY)") == "1"
    assert run.python("import os; print(bool(os.getuid() or os.statvfs('/dev/null').f_flag & 1))") == "True"


def test_priority_stays_low_and_no_set_id_file_is_left(start):
    run = start()
    assert run("nice") == "19"
    for code in ("os.setsid()", "os.nice(-1)", "open('a', 'w'); os.chmod('a', 0o4755)"):
        with pytest.raises(ToolError, match="PermissionError"):
            run.python(f"import os; {code}")


HOLD = "python -c 'import time; a = b\"x\" * 30_000_000; time.sleep(20)'"
DELETED = 'for n in 3 4 5; do eval "exec $n>f"; rm f; head -c 900k /dev/zero >&$n; done'


@pytest.mark.parametrize(
    ("limits", "command", "reason"),
    [
        ({"seconds": 0.5}, "trap '' TERM; sleep 20", "time limit"),
        ({"memory_mb": 64}, f"for n in 1 2 3 4; do {HOLD} & done; wait", "memory limit"),
        ({"processes": 16}, "for n in {1..200}; do sleep 20 & done; wait", "16 processes"),
        ({"disk_mb": 2}, "head -c 1500k /dev/zero | tee a >/tmp/a", "disk limit"),
        ({"disk_mb": 2}, "touch {1..1000}", "disk limit"),
        ({"disk_mb": 2}, "touch /tmp/{1..1000}", "disk limit"),
        ({"disk_mb": 2}, DELETED, "disk limit"),
        ({}, "yes | head -c 100M", "characters of output"),
    ],
)
@pytest.mark.parametrize("shared", [False, True])
def test_a_limit_stops_the_shell_and_the_next_command_gets_a_new_one(start, limits, command, reason, shared):
    run = start(**limits, shared=shared)
    with pytest.raises(ToolError, match=f"Stopped by .*{reason}"):
        run(command)
    assert "restarted after" in run("true")


def test_a_background_job_does_not_outlast_the_time_limit(start):
    run = start(seconds=1)
    run("sleep 60 &")
    for thread in shells():
        thread.join(20)
    assert "restarted after the time limit" in run("true")


def test_a_full_workspace_takes_no_more_but_can_be_emptied(start, folder):
    (folder / "big").write_bytes(b"x" * 2_000_000)
    run = start(disk_mb=1, shared=True)
    with pytest.raises(ToolError, match="over its disk limit"):
        run("head -c 10k /dev/zero >more")
    assert (folder / "more").stat().st_size == 0
    run("rm big")
    assert run("echo hello >more; cat more").endswith("hello")


def test_long_output_keeps_its_start_and_end(start):
    text = start(output_characters=100)("seq 100000")
    assert text.startswith("1\n2\n") and text.endswith("100000") and len(text) < 150


def test_the_least_recently_used_of_nine_shells_is_closed(start):
    run = start()
    for number in range(9):
        run("X=1", call_id=str(number))
    assert len(shells()) == 8
    assert run("echo $X", call_id="1") == "1"
    assert "restarted" in run("echo $X", call_id="0")


def test_an_idle_shell_is_closed(start, monkeypatch):
    run = start()
    monkeypatch.setattr(shell, "IDLE_SECONDS", 0.5)
    run("true")
    for thread in shells():
        thread.join(20)
    assert shells() == []


@pytest.mark.parametrize("broken", [False, True])
def test_nothing_runs_without_a_working_bubblewrap(start, folder, monkeypatch, caplog, broken):
    if broken:
        (folder.parent / "bwrap").write_text(
            "#!/bin/sh\necho No permissions to create a namespace >&2; exit 1"
        )
        (folder.parent / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.parent))
    with pytest.raises(ToolError, match=r"the sandbox is not available\.$"):
        start(shared=True)("touch ran")
    assert re.search(f"{'No permissions' if broken else 'not installed'}.*apt install", caplog.text)
    assert not (folder / "ran").exists()

"""The embedded reasoner, through the command."""

import subprocess
import sys

import pytest
from programs import needs

from benchmarks.computer.made_up import FERRY
from benchmarks.computer.sites import serving

AGENT = """from voice_server import Agent
from voice_server.computer import browser
agent = Agent("You help with ferries.", tools=[browser(start_url="{url}", allow=["127.0.0.1"])])"""


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ("How much is parking?", 0, "$9"),
        ("Who won the world cup in 1998?", 1, "couldn't do that"),
        ("Book the cheapest ferry on Saturday.", 1, "nobody to ask"),
    ],
)
def test_a_task_from_the_terminal(tmp_path, request_, status, words):
    needs("chromium")
    with serving(FERRY) as site:
        (agent := tmp_path / "ferry.py").write_text(AGENT.format(url=site.url))
        command = [sys.executable, "-m", "voice_server", "task", request_, "--agent", agent]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (ran.returncode, site.posts) == (status, []) and words in ran.stdout.splitlines()[-1], ran

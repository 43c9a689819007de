"""The embedded reasoner, and the way that a small model is led."""

import subprocess
import sys

import pytest
from browsing import drive, until
from programs import needs

from benchmarks.computer.made_up import FERRY
from benchmarks.computer.sites import serving

AGENT = """from voice_server import Agent
from voice_server.computer import browser
agent = Agent("You help with ferries.", tools=[browser(start_url="{url}", allow=["127.0.0.1"])])"""


@pytest.mark.slow
def test_a_task_from_the_terminal_on_the_real_model(tmp_path):
    needs("chromium")
    with serving(FERRY) as site:
        (agent := tmp_path / "ferry.py").write_text(AGENT.format(url=site.url))
        command = [sys.executable, "-m", "voice_server", "task", "How much is parking?", "--agent", agent]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (ran.returncode, site.posts) == (0, []) and "$9" in ran.stdout.splitlines()[-1], ran


def led(request, *verdicts, pages=FERRY, **options):
    with serving(pages) as site:
        return drive(site, request=request, small=True, verdicts=verdicts, agrees=bool, **options), site.posts


def test_what_the_site_does_not_say_is_not_answered():
    run, _ = led("Who won the world cup in 1998?", pages={"/": FERRY["/about"].partition("</nav>")[2]})
    assert run.status == "failed" and "didn't find it" in run.result


def test_a_number_that_the_model_makes_up_gives_way_to_the_pages_words():
    run, _ = led(
        "How much does parking cost?", {"answer": "It costs $12."}, pages={"/": "Parking costs $9 a day."}
    )
    assert run.result.endswith("Parking costs $9 a day.")


def test_a_correction_changes_what_is_booked():
    async def correct(task, witness):
        await until(lambda: task.listener)
        task.interrupt("No wait, make it Saturday.")

    run, posts = led("Find the cheapest ferry on Friday and book it.", {"click": ""}, meanwhile=correct)
    assert (run.status, posts, len(run.questions)) == ("done", [("/booked", {"id": "Saturday 15:45"})], 1)


def test_only_the_callers_words_are_typed():
    filled = {"Your name": "Ada Byron", "Email": "made@up.example", "Message": "I lost a red scarf"}
    _, posts = led(
        "Send a message that I lost a red scarf. My name is Ada Byron.",
        filled,
        pages={"/": FERRY["/contact"]},
    )
    assert posts == [("/sent", {"name": "Ada Byron", "message": "I lost a red scarf"})]

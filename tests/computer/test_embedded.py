"""The planner for small models, with the embedded reasoner and with a scripted one."""

import subprocess
import sys

import pytest
from browsing import drive, until
from programs import needs

from benchmarks.computer.made_up import FERRY
from benchmarks.computer.sites import button, form, serving, table
from voice_server.computer.planner import keywords

AGENT = """from voice_server import Agent
from voice_server.computer import browser
agent = Agent("You help with ferries.", tools=[browser(start_url="{url}", allow=["127.0.0.1"])])"""
SUCCEEDED = {"outcome": "succeeded"}


@pytest.mark.slow
def test_a_task_from_the_terminal_on_the_real_model(tmp_path):
    needs("chromium")
    with serving(FERRY) as site:
        (agent := tmp_path / "ferry.py").write_text(AGENT.format(url=site.url))
        command = [sys.executable, "-m", "voice_server", "task", "How much is parking?", "--agent", agent]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (ran.returncode, site.posts) == (0, []) and "$9" in ran.stdout.splitlines()[-1], ran


def run_small(request, *verdicts, pages=FERRY, **options):
    with serving(pages) as site:
        return drive(site, request=request, small=True, verdicts=verdicts, agrees=bool, **options), site.posts


def test_what_the_site_does_not_say_is_not_answered():
    run, _ = run_small("Who won the world cup in 1998?", pages={"/": FERRY["/about"].partition("</nav>")[2]})
    assert run.status == "failed" and "didn't find it" in run.result


def test_a_number_that_the_model_makes_up_gives_way_to_the_pages_words():
    run, _ = run_small(
        "How much does parking cost?", {"answer": "It costs $12."}, pages={"/": "Parking costs $9 a day."}
    )
    assert run.result.endswith("Parking costs $9 a day.")


def test_a_correction_changes_what_is_booked():
    async def correct(task, audience):
        await until(lambda: task.listener)
        task.interrupt("No wait, make it Saturday.")

    verdict = SUCCEEDED | {
        "corrected_request": "the cheapest ferry on Saturday and book it.",
        "click": "Day: Saturday, Departs: 15:45, Fare: $24, Book: Book",
    }
    run, posts = run_small("Find the cheapest ferry on Friday and book it.", verdict, meanwhile=correct)
    assert (run.status, posts, len(run.questions)) == ("done", [("/booked", {"id": "Saturday 15:45"})], 1)


def test_only_the_callers_words_are_typed():
    filled = {"Your name": "Ada Byron", "Email": "made@up.example", "Message": "I lost a red scarf"}
    _, posts = run_small(
        "Send a message that I lost a red scarf. My name is Ada Byron.",
        filled,
        SUCCEEDED,
        pages={"/": FERRY["/contact"]},
    )
    assert posts == [("/sent", {"name": "Ada Byron", "message": "I lost a red scarf"})]


def test_the_model_works_in_a_correction_but_adds_no_words_of_its_own():
    async def correct(task, audience):
        await until(lambda: task.listener)
        task.interrupt("Hang on, blue.")

    page = "<h1>Order a scarf</h1>" + form("/o", "Order", colour="Colour:Green|Red|Blue", name="Name")
    verdict = SUCCEEDED | {"corrected_request": "Order a blue scarf for Zed.", "Name": "Zed"}
    _, posts = run_small(
        "Order a red scarf.", verdict, pages={"/": page, "/o": "On its way."}, meanwhile=correct
    )
    assert posts == [("/o", {"colour": "Blue"})]


def test_the_model_and_no_rule_picks_among_rows_that_match_equally():
    rows = [f"Room|${price}|{button('/b', 'Book', price)}" for price in ("70", "50")]
    verdict = SUCCEEDED | {"click": "Kind: Room, Price: $70, Book: Book"}
    _, posts = run_small(
        "Book the cheapest room.", verdict, pages={"/": table("Kind|Price|", *rows), "/b": "Yours."}
    )
    assert posts == [("/b", {"id": "70"})]


@pytest.mark.parametrize(
    ("reply", "outcome", "status"),
    [("No seats are left.", "failed", "failed"), ("Yours. No ticket is required.", "succeeded", "done")],
)
def test_the_model_judges_the_pages_reply(reply, outcome, status):
    pages = {"/": button("/b", "Book a seat", "1"), "/b": reply}
    run, _ = run_small("Book a seat.", {"outcome": outcome}, pages=pages)
    assert run.status == status and f"The page says: {reply}" in run.result


def test_a_form_is_filled_in_and_sent_by_whichever_of_its_buttons_fits():
    page = """<form method=post action=/n><label>Title <input name=title></label>
        <button>Preview</button><button formaction=/publish>Publish note</button></form>"""
    verdict = SUCCEEDED | {"Title": "Spring", "click": ": Publish note (Title)"}
    _, posts = run_small(
        "Write a note titled Spring and publish it.", verdict, pages={"/": page, "/publish": "Up."}
    )
    assert posts == [("/publish", {"title": "Spring"})]


def test_forms_of_one_word_share_a_keyword():
    assert keywords("the libraries' shipping") == keywords("a library ships")


def test_a_question_submits_no_form_whatever_its_button_is_called():
    pages = {"/": "<p>Lessons last an hour.</p>" + button("/j", "Count me in for lessons", "1"), "/j": "In."}
    run, posts = run_small("How long are lessons?", {"answer": "An hour."}, pages=pages)
    assert (run.status, run.questions, posts) == ("done", [], [])

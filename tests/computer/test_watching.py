"""What happens between the steps."""

import pytest
from browsing import act, browser, do, done, drive

from benchmarks.computer import moving
from benchmarks.computer.sites import serving
from voice_server.computer import Watching
from voice_server.testing import tones

NOTHING = Watching(keyframes=False, notices=False, sound=False)
WAIT = act(do("wait", text="4"))


def watched(pages, watching, *steps, **options):
    with serving(pages) as site:
        return drive(browser(site.url, watching=watching, **options), *steps)


@pytest.mark.parametrize(("watching", "status"), [(Watching(keyframes=False), "done"), (NOTHING, "failed")])
def test_a_brief_notice(watching, status):
    pages = moving.notice("Lockers", "Yours is number 47", button="Ask")
    plan = act(do("click", "Ask"), do("wait", text="1"))
    pages["/"] = pages["/"].replace("800)", "60)")
    assert watched(pages, watching, plan, done("number 47")).status == status


def test_a_carousel_becomes_text_and_a_gate_can_drop_its_frames():
    pages = moving.carousel(
        "Offers", "Tents", "Boots", "Kayaks", "Maps", "Ropes", "Hats", "Cups", "Bags", "Pegs"
    )
    assert "(shown) " in watched(pages, Watching(notices=False), WAIT).prompts[1]
    assert "(shown) " not in watched(pages, Watching(notices=False, gate=lambda *_: False), WAIT).prompts[1]


def test_at_most_five_keyframes_are_described_once_and_then_dropped():
    pages = moving.carousel("Offers", "Tents", "Boots", "Kayaks")
    pages["/"] = pages["/"].replace(
        "turn(); setInterval(turn, 1300)", "b.onclick = () => setInterval(turn, 400)"
    )
    pages["/"] = "<button id=b>Go</button>" + pages["/"]
    run = watched(
        pages, True, act(do("click", "Go", expect="never")), "Slides went by.", WAIT, "More.", vision=True
    )
    counts = [len(pictures) for pictures in run.pictures]
    assert 2 <= max(counts) <= 5 and counts[-1] == 1 and "(seen) " in run.prompts[-1]


@pytest.mark.parametrize(
    ("volume", "watching", "heard"), [(1, True, True), (0.04, True, False), (1, Watching(sound=False), False)]
)
def test_sound_is_transcribed_when_it_is_loud_enough(volume, watching, heard):
    pages = moving.spoken("Mail", "Play", volume * tones.speak("ready on thursday", 16_000), 16_000)
    run = watched(pages, watching, act(do("click", "Play"), do("wait")))
    assert ("(heard)" in run.prompts[1], "thursday" in run.prompts[1]) == (heard, heard)


def test_a_still_and_silent_page_adds_nothing():
    run = watched({"/": "<p>Still</p>"}, True, WAIT, vision=True)
    assert 'Log:\n"Waiting: nothing changed."\n\nNow' in run.prompts[1] and len(run.prompts) == 2

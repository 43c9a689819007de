"""Chromium takes a lesson from examples/tutor: its own application and page, with fake engines."""

import runpy
import socket
import time
from pathlib import Path
from threading import Thread

import learners
import pytest
import uvicorn
from playwright.sync_api import expect
from servers import fake_engines

from voice_server.engines.engines import Engines
from voice_server.testing import FakeChatModel, tones

TUTOR = str(Path(__file__).parents[2] / "examples/tutor/tutor.py")
RATE, SOON = 16_000, 30_000
ANSWER = ("I love the harbour.", "<b>Father</b> kept boats.", "We sailed every Sunday.")
KEEP_JOURNAL = """async () => {
  const { prototype } = (await import("/voice/client/voice-call.js")).VoiceCall;
  window.journal = [];
  prototype.dispatchEvent = function (event) {
    if (event.type === "journal") journal.push(event.detail);
    return EventTarget.prototype.dispatchEvent.call(this, event);
  };
}"""


@pytest.fixture
def url(monkeypatch, tmp_path):
    model = FakeChatModel(["Why?"], delay=0)
    monkeypatch.setattr(Engines, "chosen_by", lambda *_, **__: fake_engines(chat_model=model))
    monkeypatch.setattr(learners, "DATABASE", tmp_path / "tutor.db")
    monkeypatch.setenv("VOICE_SERVER_PROJECT", "tutor")
    monkeypatch.setenv("VOICE_SERVER_ECHO_CANCELLATION", "false")
    app = runpy.run_path(TUTOR)["app"]
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="websockets-sansio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=server.run, args=([listener],))).start()
        while thread.is_alive() and not server.started:
            time.sleep(0.02)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def page(browser, url):
    with browser.new_context(viewport={"width": 360, "height": 740}) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.add_init_script(path=Path(__file__).with_name("own_page.js"))
        page.goto(url)
        page.evaluate(KEEP_JOURNAL)
        yield page
        assert problems == []


def speak(page, *parts, pause=0):
    """The pauses are in the sound, so that a busy machine does not make them longer."""
    samples = [tones.speak(part, RATE).tolist() for part in parts]
    sound = [sample for part in samples for sample in [*[0] * round(pause * RATE), *part]]
    page.evaluate("([samples, rate]) => speak(samples, rate)", [sound[round(pause * RATE) :], RATE])


def events(page, kind):
    return page.evaluate("(kind) => journal.filter(({ type }) => type === kind)", kind)


def until_said(page, words):
    expect(page.locator("#caption")).to_contain_text(words, timeout=SOON)


def test_a_lesson_by_button_and_by_voice_and_the_next_one(page):
    stage, cards = page.locator("[aria-current]"), page.locator("article")
    page.click("#call")
    page.check("#push-to-talk", timeout=SOON)
    speak(page, "never heard")
    page.keyboard.down("Space")
    speak(page, "Good.", "Thanks.", pause=1.2)
    page.keyboard.up("Space")
    until_said(page, "Why?")
    page.uncheck("#push-to-talk")

    page.click("#skip")
    expect(stage).to_have_text("Long answer")
    until_said(page, "and why.")
    speak(page, *ANSWER, pause=3)
    expect(cards.locator("q")).to_have_text([" ".join(ANSWER)], timeout=SOON)
    expect(cards.locator("li").last).to_have_text("2long pauses")
    expect(stage).to_have_text("Repeat")

    until_said(page, "words a")  # words that came sooner would go on from the long answer
    speak(page, "I would like a table.")
    expect(cards.locator("h3")).to_have_text(["Repeat", "Long answer"], timeout=SOON)
    until_said(page, "practice.")
    turns = [event["text"] for event in events(page, "turn_ended")]
    assert turns == ["Good. Thanks.", " ".join(ANSWER), "I would like a table."]
    assert [event["policy"]["least_wait"] for event in events(page, "policy")] == [0, 5, 0]
    _, long_gap, usual_gap = (event["gap_ms"] for event in events(page, "turn_timing"))
    assert usual_gap < long_gap / 2
    assert page.locator("html").evaluate("box => box.scrollWidth <= box.clientWidth")

    page.click("#call")
    deadline = time.monotonic() + SOON / 1000
    while time.monotonic() < deadline and not is_stored():
        page.wait_for_timeout(50)
    page.click("#call")
    until_said(page, "Welcome back!")
    page.click("#call")


def is_stored():
    with learners.database() as db:
        return db.execute("SELECT 1 FROM learners").fetchone()

"""Chromium speaks through a fake microphone to the real server and models."""

import re

import pytest
from playwright.sync_api import expect
from servers import real_server
from speech import transcribed, words
from spoken_text import microphone, off_the_loop

from voice_server.audio.files import read_audio

pytestmark = pytest.mark.alone
RECORD = """() => {
  window.recorder = new MediaRecorder(document.getElementById("agent-audio").srcObject);
  recorder.start();
}"""
RECORDING = """() => new Promise((resolve) => {
  recorder.ondataavailable = async ({ data }) => resolve([...new Uint8Array(await data.arrayBuffer())]);
  recorder.stop();
})"""
STORY = "The morning train runs along the river valley and climbs slowly over the long green ridge. " * 4
STORYTELLER = f"""
from voice_server import Agent
agent = Agent("Answer in one short sentence.", greeting={STORY!r})
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    (agent := tmp_path_factory.mktemp("agent") / "storyteller.py").write_text(STORYTELLER)
    with real_server(agent) as (_, address):
        yield address


def test_the_caller_talks_over_the_agent_asks_a_question_and_hears_the_answer(launch_chromium, url, tmp_path):
    speech = microphone(tmp_path / "speech.wav", 4, "Okay.", 3, "What is the capital of France?", 30)
    with launch_chromium(speech) as browser:
        page, problems = browser.new_page(viewport={"width": 1100, "height": 760}), []
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(url)
        page.click("#call")
        expect(page.locator("body")).to_have_attribute("data-state", "live", timeout=30_000)
        expect(page.locator("[data-mark=yielded]")).to_be_visible(timeout=60_000)
        page.evaluate(RECORD)
        greeting, answer = page.locator(".turn.agent").first, page.locator(".turn.agent").last
        expect(answer.locator(".words")).to_contain_text("Paris", timeout=60_000)
        expect(page.locator("#floor")).to_have_text("Listening", timeout=60_000)
        page.wait_for_timeout(500)
        (tmp_path / "heard.webm").write_bytes(bytes(page.evaluate(RECORDING)))
        page.screenshot(path=tmp_path / "desktop.png")
        page.set_viewport_size({"width": 375, "height": 720})
        page.screenshot(path=tmp_path / "phone.png")

        expect(page.locator(".turn.caller .words")).to_have_text([re.compile("capital of France", re.I)])
        expect(greeting.locator("[data-mark=resumed]").first).to_have_text("resumed: backchannel")
        expect(greeting.locator(".cut")).to_contain_text("ridge")
        expect(answer.locator(".gap")).to_have_text(re.compile(r"\d+ ms"))

        page.fill("#text", "What is the capital of Italy?")
        page.press("#text", "Enter")
        expect(answer.locator(".words")).to_contain_text("Rome", timeout=60_000)
        page.click("#call")
        expect(page.locator("body")).to_have_attribute("data-state", "idle")
    assert "paris" in words(off_the_loop(transcribed, read_audio(tmp_path / "heard.webm", 16000)))
    assert problems == []

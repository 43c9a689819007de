"""The inspector in Chromium, on the real server."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from journals import HOSTILE, conversation, repeated, store
from playwright.sync_api import expect
from servers import real_server
from speech import spoken

from voice_server.audio.files import write_wav

HELLO = Path(__file__).parents[2] / "examples/hello.py"
SHORT, HOUR = "a" * 32, "b" * 32
INKED = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(58, 22, canvas.width - 58, 12);
  return data.filter((value, index) => index % 4 === 2 && value > 190 && data[index - 2] < 90).length;
}"""


def off_the_loop(function):
    """Playwright keeps an event loop running in this thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    off_the_loop(lambda: store(data, SHORT, conversation(), started=1.7e9, agent=HELLO.name))
    off_the_loop(lambda: store(data, HOUR, repeated(conversation(), 90), started=1.6e9, agent=HELLO.name))
    with real_server(HELLO, f"--data-dir={data}", "--record=true") as (_, address):
        yield address


def opened(browser, address, problems):
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(30_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("console", lambda line: problems.append(line.text) if "Security Policy" in line.text else None)
    page.goto(address)
    return page


def test_a_past_call_can_be_read_and_zoomed_and_an_hour_long_one_opens(browser, url, tmp_path):
    page = opened(browser, f"{url}/inspector#{SHORT}", problems := [])
    turns, timeline = page.locator("#turns button"), page.locator("#timeline")
    expect(turns).to_have_count(5, timeout=30_000)
    expect(turns.nth(3)).to_contain_text(HOSTILE[:30])
    expect(page.locator("#unrecorded")).to_be_visible()
    page.screenshot(path=tmp_path / "whole.png")
    turns.nth(2).click()
    expect(page.locator("#waterfall")).to_contain_text("The largest cost is")
    expect(page.locator("#waterfall [data-stage=first_token] td").nth(1)).to_have_text("250")
    around = timeline.get_attribute("data-view")
    timeline.hover(position={"x": 400, "y": 165})
    expect(page.locator("#pointed")).to_contain_text("held: undecided")
    page.screenshot(path=tmp_path / "turn.png")
    page.mouse.wheel(0, -300)
    expect(timeline).not_to_have_attribute("data-view", around)
    page.click("#zoom-all")
    expect(timeline).to_have_attribute("data-view", "0:00.0 to 0:40.5")

    page.locator(f"#calls a[href='#{HOUR}']").click()
    expect(turns).to_have_count(450, timeout=30_000)
    expect(timeline).to_have_attribute("data-view", "0:00.0 to 60:01.0")
    page.screenshot(path=tmp_path / "hour.png")
    page.set_viewport_size({"width": 375, "height": 720})
    page.screenshot(path=tmp_path / "phone.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.goto(f"{url}/inspector#nonesuch")
    expect(page.locator("#notice")).to_contain_text("There is no call")
    assert problems == []


def test_a_live_call_shows_its_waveform_the_browsers_own_stage_and_plays_back(launch_chromium, url, tmp_path):
    write_wav(
        tmp_path / "speech.wav",
        off_the_loop(lambda: spoken("Well now. What is the capital of France?", 48000)),
        48000,
    )
    with launch_chromium(f"--use-file-for-fake-audio-capture={tmp_path}/speech.wav%noloop") as browser:
        caller = opened(browser, url, problems := [])
        caller.click("#call")
        expect(caller.locator(".stages [data-stage=client_buffer]")).to_have_count(1, timeout=60_000)
        caller.screenshot(path=tmp_path / "call.png")
        page = opened(browser, f"{url}/inspector", problems)
        expect(page.locator("#summary")).to_contain_text("live", timeout=30_000)
        expect(page.locator("#waterfall [data-stage=client_buffer]")).to_be_visible()
        grown = page.locator("#timeline").get_attribute("data-view")
        expect(page.locator("#timeline")).not_to_have_attribute("data-view", grown, timeout=30_000)
        assert page.locator("#timeline").evaluate(INKED) > 0
        caller.click("#call")
        expect(page.locator("#summary")).not_to_contain_text("live", timeout=30_000)
        page.locator("#timeline").click(position={"x": 300, "y": 30})
        picked = page.evaluate("recording.play().then(() => recording.currentTime)")
        assert picked > 0.5
        page.wait_for_function(f"() => recording.currentTime > {picked} + 0.3")
        page.screenshot(path=tmp_path / "live.png")
    assert problems == []

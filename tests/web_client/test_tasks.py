"""Chromium, the real server and the shop example, with a scripted reasoner."""

import json
from pathlib import Path

import pytest
from endpoints import delta, listening, obedient
from playwright.sync_api import expect
from servers import real_server

from benchmarks.computer.made_up import FERRY
from benchmarks.computer.sites import serving

FERRIES = Path(__file__).parents[2] / "benchmarks/computer/agent.py"
SHOP = Path(__file__).parents[2] / "examples/shop.py"


def call_and_type(page, text=None):
    page.click("#call")
    expect(page.locator("body")).to_have_attribute("data-state", "live", timeout=30_000)
    if text:
        page.fill("#text", text)
        page.press("#text", "Enter")


def test_a_button_approves_and_a_result_waits_for_the_same_browsers_next_call(
    launch_chromium, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_DATABASE", str(tmp_path / "shop.db"))
    (silence := tmp_path / "silence.wav").write_bytes(b"")
    with (
        listening(obedient) as (url, _),
        real_server(SHOP, f"--llm-url={url}", f"--reasoner-url={url}") as (_, address),
        launch_chromium(f"--use-file-for-fake-audio-capture={silence}") as browser,
    ):
        page, problems = browser.new_page(viewport={"width": 1100, "height": 760}), []
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(address)
        call_and_type(page, 'refund {"order_id": 412, "amount": 20}')
        expect(page.locator(".approval .question")).to_have_text(
            "Refund 20 dollars on order 412?", timeout=30_000
        )
        page.screenshot(path=tmp_path / "desktop.png")
        page.set_viewport_size({"width": 375, "height": 720})
        page.screenshot(path=tmp_path / "phone.png")
        page.click(".approve")
        # The chat model words this result, so the page gets only what is said.
        expect(page.locator(".task[data-status=done] .detail")).to_have_text("", timeout=30_000)
        expect(page.locator(".task .request")).to_contain_text("refund")
        expect(page.locator(".turn.agent .words").last).to_have_text(
            "Refunded 20 dollars on order 412.", timeout=30_000
        )
        expect(page.locator(".approval")).to_have_count(0, timeout=30_000)

        page.fill("#text", 'order_status {"order_id": 638}')
        page.press("#text", "Enter")
        expect(page.locator(".task .detail").last).to_have_text(
            "I'm waiting for the warehouse.", timeout=30_000
        )
        page.reload()
        call_and_type(page)
        expect(page.locator(".turn.agent .words").last).to_contain_text(
            "From your last call: Order 638", timeout=30_000
        )
    assert problems == []


@pytest.mark.alone
def test_a_browser_task_shows_its_screen_and_its_steps(launch_chromium, tmp_path, monkeypatch):
    (silence := tmp_path / "silence.wav").write_bytes(b"")
    moves = iter([{"do": "click", "on": "Sailings and tickets"}, {"do": "click", "on": 11}])

    def plan(body):
        if body["messages"][-1]["role"] == "tool" and "end_call" in str(body["tools"]):
            return 200, [delta(content="I have left it.")]
        names = [each["function"]["name"] for each in body.get("tools", [])]
        function = {"name": names[0], "arguments": "{}"}  # the chat model opens the browser
        if "act" in names:
            function = {"name": "act", "arguments": json.dumps({"actions": [next(moves)]})}
        return 200, [delta(tool_calls=[{"index": 0, "id": "1", "function": function}])]

    with serving(FERRY) as site, listening(plan) as (url, _):
        monkeypatch.setenv("FERRY_URL", site.url)
        with (
            real_server(FERRIES, f"--llm-url={url}", f"--reasoner-url={url}") as (_, address),
            launch_chromium(f"--use-file-for-fake-audio-capture={silence}") as browser,
        ):
            (page := browser.new_page(viewport={"width": 1100, "height": 760})).goto(address)
            call_and_type(page, "Find the cheapest ferry on Friday and book it.")
            expect(page.locator(".approval .question")).to_contain_text("13:30", timeout=90_000)
            expect(page.locator(".steps li")).to_have_text(["Clicking Sailings and tickets"])
            expect(page.locator(".screen canvas")).to_have_attribute("width", "960", timeout=30_000)
            page.screenshot(path=tmp_path / "browsing.png")
            page.click(".decline")
            expect(page.locator(".task")).to_have_attribute("data-status", "declined", timeout=30_000)
    assert site.posts == []

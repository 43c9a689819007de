"""Chromium against the real server: the dialler page, and OpenAI's JavaScript SDK."""

import re
import sys
from pathlib import Path

import httpx2
import pytest
from openai_clients import validate
from playwright.sync_api import expect
from servers import journal_in, of_type, real_server
from spoken_text import microphone

SDK_BUNDLE = Path(sys.prefix, "test-data/openai-realtime-agents.js")
AGENT = """
from voice_server import Agent

async def on_turn(text, ctx):
    if text[0].isdigit():
        return f"You dialled {ctx.call.to_number}, and pressed {text}. " * 2

agent = Agent("Answer in one short sentence.", on_turn=on_turn)
"""
WATCH_PEERS = """
window.peers = [];
window.RTCPeerConnection = class extends RTCPeerConnection {
  constructor(...options) { super(...options); peers.push(this); }
};
"""
# As if the network had gone: nothing leaves, and nothing is counted as arriving.
LOSE_NETWORK = """async () => {
  const peer = peers.at(-1);
  const stats = await peer.getStats();
  peer.getStats = async () => stats;
  RTCDataChannel.prototype.realSend ??= RTCDataChannel.prototype.send;
  RTCDataChannel.prototype.send = function (text) { if (!text.includes("still_here")) this.realSend(text); };
  await peer.getSenders()[0].replaceTrack(null);
}"""
CONNECT = """async (apiKey) => {
  const { RealtimeAgent, RealtimeSession } = window.OpenAIAgentsRealtime;
  const session = new RealtimeSession(new RealtimeAgent({ name: "Helper" }), { tracingDisabled: true });
  Object.assign(window, { session, events: [], errors: [] });
  session.on("transport_event", (event) => events.push(event));
  session.on("error", (error) => errors.push(JSON.stringify(error)));
  await session.connect({ apiKey, url: `${location.origin}/v1/realtime/calls` });
}"""


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    (agent := tmp_path_factory.mktemp("agent") / "agent.py").write_text(AGENT)
    with real_server(agent) as (_, url), httpx2.Client(base_url=url, trust_env=False) as client:
        yield client


def test_the_dialler_rings_presses_keys_holds_reconnects_and_hangs_up(launch_chromium, http, tmp_path):
    def journal():
        return journal_in(http.get(f"{offers[0].request.response().headers['location']}/events"))

    def wait_for(kind, count=1):
        for _ in range(600):
            if found := of_type(journal(), kind)[count - 1 :]:
                return found[0]
            page.wait_for_timeout(50)
        raise AssertionError(f"There was no {kind}.")

    with launch_chromium(microphone(tmp_path / "silence.wav", 60)) as browser:
        page, problems, offers = browser.new_page(viewport={"width": 390, "height": 760}), [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.add_init_script(WATCH_PEERS)
        page.route("**/calls?*", lambda route: offers.append(route))
        page.goto(f"{http.base_url}/dialler")
        for key in "42":
            page.get_by_label(key, exact=True).click()
        page.select_option("#codec", "PCMA")
        page.click("#dial")
        expect(page.locator("#status")).to_have_text("Ringing…")
        while not offers:
            page.wait_for_timeout(50)
        offers[0].continue_()
        expect(page.locator("#status")).to_have_text("Connected", timeout=30_000)
        page.get_by_label("7", exact=True).click()
        page.keyboard.type("9#")
        wait_for("words_heard")
        page.click("#hold")
        page.click("#muting")
        expect(page.locator("#status")).to_have_text("On hold")
        expect(page.locator("#timer")).to_have_text(re.compile(r"\d:\d[1-9]"))
        page.screenshot(path=tmp_path / "dialler.png")
        assert page.evaluate("peers[0].getSenders()[0].track.enabled") is False
        page.click("#hold")
        page.evaluate(LOSE_NETWORK)
        page.wait_for_function("() => peers.length === 2 && peers[0].connectionState === 'closed'")
        expect(page.locator("#status")).to_have_text("Connected")
        reply = wait_for("reply_ended")
        page.click("#dial")
        expect(page.locator("#status")).to_have_text("Call ended")
        wait_for("call_ended")
        lines = of_type(journal(), "line")
    assert (reply["heard"], reply["cut"]) == (("You dialled 42, and pressed 79#. " * 2).strip(), False)
    assert [event["away"] for event in lines] == [["hold"], [], ["lost"], []]
    assert "opus" not in offers[0].request.post_data and problems == []


def test_openais_javascript_sdk_holds_a_spoken_turn_over_webrtc(launch_chromium, http, tmp_path):
    if not SDK_BUNDLE.exists():
        pytest.skip("`make test-data`, with npm, fetches OpenAI's JavaScript SDK")
    speech = microphone(tmp_path / "speech.wav", 2, "What is the capital of France?", 30)
    with launch_chromium(speech) as browser:
        page = browser.new_page(bypass_csp=True)
        page.goto(f"{http.base_url}/healthz")
        page.add_script_tag(path=SDK_BUNDLE)
        page.evaluate(CONNECT, http.post("/v1/realtime/client_secrets").json()["value"])
        page.wait_for_function("() => events.some(({ type }) => type === 'response.done')", timeout=60_000)
        events, errors, history = page.evaluate("[events, errors, JSON.stringify(session.history)]")
        page.evaluate("session.close()")
    validate(events, "realtime")
    assert errors == [] and "capital of France" in history and "Paris" in history

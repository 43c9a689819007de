"""Chromium against a real server with fakes: messages, images and push-to-talk."""

import asyncio
import json
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import pytest
from playwright.sync_api import expect
from servers import fake_engines, fake_server

from voice_server import Agent, tool
from voice_server.testing import FakeChatModel, FakeReasoner, FakeRouter, tones, use

RATE = 16_000
START = """async (url) => {
  const { VoiceCall } = await import(`${url}/client/voice-call.js`);
  Object.assign(window, { call: new VoiceCall({ url }), messages: [], errors: [], journal: [] });
  call.addEventListener("message", ({ detail }) => messages.push([detail.name, detail.data]));
  call.addEventListener("error", ({ detail }) => errors.push([detail.code, detail.message]));
  call.addEventListener("journal", ({ detail }) => journal.push(detail));
  await call.start();
  call.send("first");
}"""
SEND_IMAGE = """async (size) => {
  const canvas = new OffscreenCanvas(64, 48);
  canvas.getContext("2d").fillRect(0, 0, 9, 9);
  const image = size ? new Blob([new Uint8Array(size)]) : await canvas.convertToBlob();
  return call.sendImage(image).then(() => "taken", (error) => `${error.code}: ${error.message}`);
}"""


@tool
def score(verdict: str) -> str:
    """Score an answer."""
    return f"Recorded as {verdict}."


async def welcome(ctx):
    ctx.send("welcome", {"stage": 1})


async def echo(name, data, ctx):
    ctx.send(name, data)


@contextmanager
def served(agent, model, **settings):
    """Yield the address of a server in a thread, where the tones mean the same words as in the test."""
    address, done = Future(), Event()

    async def serve():
        engines = fake_engines(chat_model=model, router=FakeRouter(), reasoner=FakeReasoner([]))
        async with fake_server(agent, engines, **settings) as http:
            address.set_result(str(http.base_url).rstrip("/"))
            await asyncio.to_thread(done.wait)

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(lambda: asyncio.run(serve()))
        serving.add_done_callback(lambda _: address.done() or address.set_exception(serving.exception()))
        try:
            yield address.result()
        finally:
            done.set()


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1100, "height": 760}) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.add_init_script(path=Path(__file__).with_name("own_page.js"))
        yield page
        assert problems == []


def speak(page, text):
    page.evaluate("([samples, rate]) => speak(samples, rate)", [tones.speak(text, RATE).tolist(), RATE])


def test_messages_go_both_ways_once_each_even_across_a_change_of_network(page):
    agent = Agent("Be brief.", on_start=welcome, on_message=echo)
    with served(agent, FakeChatModel(delay=0)) as url:
        page.goto(f"{url}/healthz")
        page.evaluate(START, url)
        page.evaluate("call.send('large', 'é'.repeat(8191))")
        page.wait_for_function("messages.length === 3")
        page.evaluate("""() => {
          const notice = loseNetwork();
          call.send("into the void", [1]);
          notice();
          call.send("while reconnecting", call.state);
        }""")
        page.wait_for_function("messages.at(-1)[0] === 'while reconnecting'")
        page.evaluate("call.send('half a pair', '😀'[0])")
        page.wait_for_function("errors.length")
        messages, errors = page.evaluate("[messages, errors]")
        page.evaluate("call.hangUp()")
    messages.remove(["welcome", {"stage": 1}])
    assert messages == [
        ["first", None],
        ["large", "é" * 8191],
        ["into the void", [1]],
        ["while reconnecting", "reconnecting"],
    ]
    assert [(code, "'half a pair' is not JSON" in cause) for code, cause in errors] == [
        ("input-refused", True)
    ]


def test_a_page_of_another_origin_shows_the_model_an_image_and_gets_no_arguments(page):
    model = FakeChatModel([[use("score", verdict="weak")]], delay=0, after_tools=["Try again."], sees=True)
    agent = Agent("Be brief.", tools=[score], on_message=echo)
    with served(Agent(""), FakeChatModel()) as other, served(agent, model, allowed_origins=other) as url:
        page.goto(f"{other}/healthz")
        page.evaluate(START, url)
        assert page.evaluate(SEND_IMAGE, 0) == "taken"
        assert page.evaluate(SEND_IMAGE, 2**20).startswith("image-refused: The image must be a whole JPEG")
        assert page.evaluate(SEND_IMAGE, 2**23 + 1) == "image-refused: The image is larger than 8 MiB."
        page.evaluate("call.sendText('Is this right?')")
        page.wait_for_function("journal.some(({ heard }) => heard?.includes('Try again.'))")
        journal = json.dumps(page.evaluate("journal"))
        page.evaluate("call.hangUp()")
    assert "data:image/jpeg" in json.dumps(model.prompts[0])
    assert '"tool": "score"' in journal and "weak" not in journal


@pytest.mark.parametrize("turns", ["manual", "auto"])
def test_only_what_is_said_while_the_button_is_held_is_a_turn(page, turns, tmp_path):
    with served(Agent("Be brief.", turns=turns), FakeChatModel(["Good."], delay=0)) as url:
        page.goto(url)
        if turns == "auto":
            page.click("#push-to-talk")
        page.click("#call")
        expect(page.locator("#floor")).to_have_text("Your turn", timeout=30_000)
        speak(page, "aside")
        page.wait_for_timeout(300)
        page.keyboard.down("Space")
        speak(page, "mistake")
        page.keyboard.press("Escape")
        page.keyboard.up("Space")
        page.wait_for_timeout(500)
        page.hover("#talk")
        page.mouse.down()
        speak(page, "one.")
        page.screenshot(path=tmp_path / "desktop.png")
        page.wait_for_timeout(1200)
        speak(page, "two.")
        page.mouse.up()
        expect(page.locator(".turn.agent .words")).to_have_text(["Good."], timeout=30_000)
        expect(page.locator(".turn.caller .words")).to_have_text(["one. two."])
        page.set_viewport_size({"width": 375, "height": 667})
        page.screenshot(path=tmp_path / "phone.png")
        page.click("#call")

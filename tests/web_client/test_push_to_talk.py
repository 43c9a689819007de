"""The push-to-talk mode and the checks of `send`, against routed HTTP and a stubbed peer connection."""

import pytest
from playwright.sync_api import expect
from pretend_site import Site

IS_HEARD = "stub.peers[0].track.enabled"
TRY_TO_SEND = """async () => {
  const { VoiceCall } = await import(new URL("client/voice-call.js", location));
  const attempt = (call, count, ...message) => {
    try {
      for (let sent = 0; sent < count; sent++) call.send(...message);
    } catch (error) {
      return `${error.code}: ${error.message}`;
    }
  };
  const [call, another, circle] = [new VoiceCall(), new VoiceCall(), []];
  circle.push(circle);
  const whenIdle = attempt(call, 1, "n");
  await Promise.all([call.start(), another.start()]);
  const bad = [[""], ["a\\n"], ["n".repeat(65)], ["n", circle], ["n", () => {}], ["n", "é".repeat(8192)]];
  const fast = [attempt(call, 1000, "n"), attempt(another, 90, "n", "a".repeat(16000))];
  return [whenIdle, ...bad.map((message) => attempt(call, 1, ...message)), ...fast];
}"""


@pytest.fixture
def site(browser):
    with browser.new_context(viewport={"width": 360, "height": 640}, has_touch=True) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(str(error)))
        yield Site(page)
        assert problems == []


def sent(page):
    return [event["type"].removesuffix("_turn") for event in page.evaluate("stub.sent.splice(0)")]


def test_send_throws_at_once_with_the_cause(site):
    causes = ["wrong-state", *["1 to 64"] * 3, *["not JSON"] * 2, "16386 bytes", "20 messages a", "32 KiB"]
    for cause, refusal in zip(causes, site.open().evaluate(TRY_TO_SEND), strict=True):
        assert cause in refusal


def test_the_switch_is_remembered_and_is_forced_on_by_manual_turns(site):
    page = site.call()
    switch = page.get_by_role("switch", name="Push to talk")
    expect(page.locator("#talk")).to_be_hidden()
    site.emit("policy", policy={"manual": True})
    switch.click(force=True)
    expect(switch).to_be_checked()
    assert page.evaluate(IS_HEARD) is False
    for selector in ("html", ".controls", ".conversation"):
        fits = "box => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight"
        assert page.locator(selector).evaluate(fits), selector
    site.emit("policy", policy={"manual": False})
    expect(switch).not_to_be_checked()
    assert page.evaluate(IS_HEARD) is True
    switch.click()
    page.reload()
    expect(switch).to_be_checked()


def test_each_way_to_hold_the_button_and_to_lose_hold_of_it(site):
    page = site.call()
    site.emit("policy", policy={"manual": True})
    page.keyboard.down("Space")  # the button that ends the call has the focus
    page.keyboard.down("Space")
    expect(page.locator("#talk")).to_have_attribute("aria-pressed", "true")
    in_the_tail = f"(dispatchEvent(new Event('blur')), {IS_HEARD})"
    assert page.evaluate(in_the_tail) is True
    page.wait_for_function(f"() => !{IS_HEARD}")
    page.keyboard.up("Space")
    site.expect_state("live")
    assert sent(page) == ["start", "end"]

    page.hover("#talk")
    page.mouse.down()
    page.mouse.move(5, 5)
    page.mouse.up()
    page.tap("#talk")
    page.press("#talk", "Enter")
    page.press("#talk", "Enter")
    assert sent(page) == ["start", "end"] * 3

    touch, box = page.context.new_cdp_session(page), page.locator("#talk").bounding_box()
    finger = {"x": box["x"] + 20, "y": box["y"] + 20}
    touch.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [finger]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    page.wait_for_function("() => stub.sent.length === 2")
    page.keyboard.down("Space")
    page.keyboard.press("Escape")
    page.keyboard.up("Space")
    assert (sent(page), page.evaluate(IS_HEARD)) == (["start", "drop"] * 2, False)

    page.locator("#text").press_sequentially("a b")
    expect(page.locator("#text")).to_have_value("a b")
    assert sent(page) == []


def test_mute_wins_over_the_button(site):
    page = site.call()
    page.click("#push-to-talk")
    page.keyboard.down("Space")
    assert page.evaluate(IS_HEARD) is True
    page.click("#mute")
    assert page.evaluate(IS_HEARD) is False
    page.keyboard.up("Space")
    page.keyboard.press("Space")
    assert (sent(page), page.evaluate(IS_HEARD)) == (["start", "end"], False)

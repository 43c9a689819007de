"""A press answers only the question that it was made for, in real Chromium."""

import pytest
from playwright.sync_api import expect
from pretend_site import Site

# A server that answers at once: the next question or task takes the place of the one that was pressed.
SERVER = """() => {
  const task = (task, status) => stub.emit({ type: "task", task, request: "Refund", status, result: "" });
  const ask = (approval) => stub.emit({ type: "approval_requested", approval, task: "t", question: "Pay?" });
  stub.peers.at(-1).channel.send = (message) => {
    const sent = JSON.parse(message);
    stub.sent.push(sent);
    if (sent.type === "approval") {
      stub.emit({ type: "approval_closed", approval: sent.approval });
      ask(`${sent.approval}+`);
    } else {
      stub.emit({ type: "call_started" });
      task(`${sent.task}+`, "working");
      stub.emit({ type: "approval_requested", approval: "b", task: `${sent.task}+`, question: "Pay?" });
    }
  };
  task("t", "working");
  ask("a");
}"""
# An author's page, whose one button stays and answers the newest question.
OWN_PAGE = """async () => {
  const { VoiceCall } = await import("./client/voice-call.js");
  const button = Object.assign(document.createElement("button"), { className: "approve", textContent: "OK" });
  document.body.replaceChildren(button);
  window.call = new VoiceCall();
  call.addEventListener("journal", ({ detail }) => {
    if (detail.type === "approval_requested") button.onclick = () => call.approve(detail.approval, true);
  });
  await call.start();
}"""
READING_MS = 900


@pytest.fixture
def site(browser):
    with browser.new_context(has_touch=True) as context:
        yield Site(context.new_page())


def press_twice(page, selector, how):
    box = page.locator(selector).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    if how == "double click":
        page.mouse.dblclick(x, y)
    elif how == "slow double click":
        page.mouse.click(x, y)
        page.wait_for_timeout(READING_MS)
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
    elif how == "double tap":
        page.touchscreen.tap(x, y)
        page.touchscreen.tap(x, y)
    elif how == "held Enter":
        page.focus(selector)
        page.keyboard.down("Enter")
        page.wait_for_timeout(READING_MS)
        page.keyboard.down("Enter")
        page.keyboard.up("Enter")
    else:
        page.focus(selector)
        page.keyboard.press(how)
        page.keyboard.press(how)


def answered(page):
    return page.evaluate("stub.sent.map(sent => sent.approval ?? sent.task)")


@pytest.mark.parametrize(
    ("button", "how"),
    [(".approve", how) for how in ("double click", "slow double click", "double tap", "held Enter", "Space")]
    + [(".decline", "double click"), (".cancel", "double click"), (".cancel", "double tap")],
)
def test_a_second_press_does_not_answer_the_next_question(site, button, how):
    (page := site.call()).evaluate(SERVER)
    page.wait_for_timeout(READING_MS)
    press_twice(page, button, how)
    first = "t" if button == ".cancel" else "a"
    assert answered(page) == [first]
    page.click(button)
    assert answered(page) == [first, f"{first}+"]


@pytest.mark.parametrize("how", ["double click", "double tap", "held Enter", "Enter", "Space"])
def test_an_authors_own_button_is_guarded_and_their_code_is_not(site, how):
    (page := site.open()).evaluate(OWN_PAGE)
    page.evaluate(SERVER)
    page.wait_for_timeout(READING_MS)
    press_twice(page, ".approve", how)
    assert answered(page) == ["a"]
    page.evaluate("call.approve('a+', true)")
    assert answered(page) == ["a", "a+"]


@pytest.mark.parametrize("how", ["double click", "held Enter"])
def test_a_second_press_on_end_call_places_no_new_call(site, how):
    press_twice(page := site.call(), "#call", how)
    expect(page.locator("body")).to_have_attribute("data-state", "idle")
    assert page.evaluate("stub.peers.length") == 1

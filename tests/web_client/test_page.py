"""The page's behaviour, against routed HTTP and a stubbed peer connection."""

from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, expect
from pretend_site import PREFIX, Site

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture
def site(browser: Browser) -> Iterator[Site]:
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(10_000)
        problems: list[str] = []
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on(
            "console", lambda line: problems.append(line.text) if "Security Policy" in line.text else None
        )
        yield Site(page)
        assert problems == []


def test_markup_stays_text(site: Site) -> None:
    page = site.call()
    site.emit("turn_ended", turn=1, text=MARKUP, source="speech")
    site.emit("reply_started", reply=1)
    site.emit("turn_timing", turn=1, reply=1, gap_ms=1, stages={MARKUP: 1})
    site.emit("reply_ended", reply=1, heard=MARKUP, unheard=MARKUP, cut=True)
    site.emit("words_heard", reply=2, text=MARKUP)
    site.emit("transcript", text=MARKUP)
    site.emit("error", source="model", message=MARKUP)
    expect(page.locator(".words")).to_have_text([MARKUP] * 4)
    site.expect_notice(MARKUP)
    expect(page.locator("main img, b")).to_have_count(0)


def test_cut_words_are_marked_and_an_unstarted_reply_is_not_shown(site: Site) -> None:
    page = site.call()
    site.emit("reply_started", reply=1)
    site.emit("words_heard", reply=1, text="It is")
    site.emit("words_heard", reply=1, text=" sunny")
    expect(page.locator(".turn.agent .words")).to_have_text("It is sunny")
    site.emit("reply_ended", reply=1, heard="It is sunny", unheard=" all week.", cut=True)
    site.emit("reply_ended", reply=2, heard="", unheard="Never played.", cut=True)
    expect(page.locator(".turn.agent .words")).to_have_text(["It is sunny"])
    expect(page.locator(".cut")).to_have_text(["all week."])
    assert "never spoken" in page.locator(".turn.agent").aria_snapshot()


def test_live_text_is_replaced_survives_a_typed_turn_and_can_be_dropped(site: Site) -> None:
    words = site.call().locator(".turn.caller .words")
    site.emit("transcript", text="wreck a")
    site.emit("turn_ended", turn=1, text="typed", source="text")
    site.emit("transcript", text="recognise speech")
    site.emit("floor", state="not_yet_invented")
    site.emit("not_yet_invented")
    expect(words).to_have_text(["recognise speech", "typed"])
    site.emit("turn_dropped")
    expect(words).to_have_text(["typed"])


def test_gaps_and_their_median(site: Site) -> None:
    page = site.call()
    for reply, gap in enumerate([1200, 300.4, 500, 400]):
        site.emit("reply_started", reply=reply)
        site.emit("turn_timing", turn=reply, reply=reply, gap_ms=gap, stages={"first_token": gap})
    expect(page.locator(".gap")).to_have_text(["1200 ms", "300 ms", "500 ms", "400 ms"])
    expect(page.locator("#median")).to_have_text("450 ms")


@pytest.mark.parametrize(
    ("error", "advice"),
    [("NotAllowedError", "Allow it"), ("NotFoundError", "Plug one in"), ("NotReadableError", "Close other")],
)
def test_microphone_failure_says_what_to_do(site: Site, error: str, advice: str) -> None:
    page = site.open()
    page.evaluate("name => { stub.microphoneError = name }", error)
    page.click("#call")
    site.expect_notice(advice)
    site.expect_released()
    assert site.offers == []


def test_insecure_page_says_what_to_do(site: Site) -> None:
    page = site.open("http://voice.test")
    site.expect_notice("HTTPS")
    page.click("#call")
    site.expect_notice("HTTPS")
    site.expect_released()


def test_full_server_is_shown_and_calling_again_works(site: Site) -> None:
    site.refusal = (503, "All 4 call slots are taken.")
    site.open().click("#call")
    site.expect_notice("All 4 call slots are taken. Try again")
    site.expect_released()
    site.refusal = None
    site.page.click("#call")
    site.expect_state("live")
    expect(site.page.locator("#notice")).to_be_empty()


def test_notice_follows_the_server_from_down_to_ready(site: Site) -> None:
    site.reachable = site.ready = False
    page = site.open()
    site.expect_notice("cannot be reached")
    site.reachable = True
    site.expect_notice("loading")
    site.ready = True
    expect(page.locator("#notice")).to_be_empty()
    expect(page.locator("#pipeline")).to_have_value("streaming")


def test_hanging_up_before_the_answer_gives_the_slot_back(site: Site) -> None:
    site.holds_offers = True
    page = site.open()
    page.select_option("#pipeline", "cascade")
    with page.expect_request(f"**{PREFIX}calls?pipeline=cascade"):
        page.click("#call")
    page.click("#call")
    site.expect_released()
    with page.expect_request(f"**{PREFIX}calls/abc") as request:
        site.answer()
    assert request.value.method == "DELETE"
    expect(page.locator("#notice")).to_be_empty()


def test_microphone_granted_after_hanging_up_is_released(site: Site) -> None:
    page = site.open()
    page.evaluate("() => { stub.permission = new Promise(grant => { stub.grant = grant }) }")
    page.click("#call")
    page.click("#call")
    page.evaluate("""async () => {
        stub.grant();
        await stub.microphonesOpened(1);
    }""")
    assert page.evaluate("stub.microphones.length") == 1
    site.expect_released()
    assert site.offers == []


def test_a_call_that_never_connects_fails_on_its_deadline(site: Site) -> None:
    code = site.open().evaluate("""async () => {
        stub.connects = false;
        const { VoiceCall } = await import(new URL("client/voice-call.js", location));
        return new VoiceCall({ connectTimeoutMs: 1000 }).start().catch(error => error.code);
    }""")
    assert code == "connect-failed"
    site.expect_released()


def test_lost_connection_is_shown_if_the_call_cannot_be_taken_up_again(site: Site) -> None:
    site.page.route("**/calls/abc?seen=1", lambda route: route.fulfill(status=409))
    site.call().evaluate("stub.peers[0].channel.dispatchEvent(new Event('close'))")
    site.expect_notice("was lost")
    site.expect_released()


def test_refused_playback_offers_a_button(site: Site) -> None:
    site.page.add_init_script("""HTMLMediaElement.prototype.play = async () => {
        if (!stub.mayPlay) throw new DOMException("", "NotAllowedError");
        stub.played = true;
    }""")
    page = site.call()
    page.evaluate("stub.mayPlay = true")
    page.click("#resume")
    expect(page.locator("#resume")).to_be_hidden()
    assert page.evaluate("stub.played")


def test_switching_microphone_keeps_the_mute(site: Site) -> None:
    page = site.call()
    page.click("#mute")
    page.select_option("#microphone", index=1)
    states = page.evaluate("""async () => {
        await stub.microphonesOpened(2);
        return [stub.microphones.map(track => track.readyState), stub.peers[0].track.enabled];
    }""")
    assert states == [["ended", "live"], False]


def test_a_whole_call_by_keyboard(site: Site) -> None:
    page = site.open()

    def tab_to(selector: str) -> None:
        for _ in range(10):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                expect(page.locator(selector)).to_have_css("outline-style", "solid")
                return
        pytest.fail(f"Tab never reached {selector}")

    tab_to("#call")
    page.keyboard.press("Enter")
    site.expect_state("live")
    tab_to("#mute")
    page.keyboard.press("Space")
    assert page.evaluate("stub.peers[0].track.enabled") is False
    tab_to("#text")
    page.keyboard.type("hello\n")
    assert page.evaluate("stub.sent") == [{"type": "text", "text": "hello"}]
    site.emit("call_ended", reason="idle")
    site.expect_released()
    expect(page.locator("#call")).to_be_focused()


def test_nothing_overflows_at_phone_width(site: Site) -> None:
    site.page.set_viewport_size({"width": 360, "height": 640})
    page = site.call()
    long_word = "w" * 200
    site.emit("turn_ended", turn=1, text=long_word, source="speech")
    site.emit("reply_ended", reply=1, heard=long_word, unheard=long_word, cut=True)
    site.emit("turn_timing", turn=1, reply=1, gap_ms=12000, stages={"end_of_turn": 200, "playout": 11800})
    site.emit("error", source="model", message=long_word)
    page.click(".timing summary")
    for selector in ("html", "#transcript", "#notice", ".controls"):
        assert page.locator(selector).evaluate("box => box.scrollWidth <= box.clientWidth"), selector


@pytest.mark.parametrize(
    ("last", "marks"),
    [
        (("pause", "interruption"), ["yielded"]),
        (("thinking", "turn over"), ["yielded"]),  # the words came so late that they also ended the turn
        (("caller", "reply finished"), []),
    ],
)
def test_ducks_resumes_and_yields_are_marked_on_the_reply(site: Site, last, marks) -> None:
    page = site.call()
    site.emit("reply_started", reply=1)
    site.emit("words_heard", reply=1, text="Once upon")
    site.emit("floor", state="ducked", reason="speech")
    expect(page.locator("#floor")).to_have_text("Agent lowers its voice")
    for state, reason in [("agent", "backchannel"), ("held", "undecided"), last]:
        site.emit("floor", state=state, reason=reason)
    expect(page.locator(".turn.agent .marks li")).to_have_text(
        ["ducked", "resumed: backchannel", "paused", *marks]
    )


def test_a_reopened_turn_is_shown_once(site: Site) -> None:
    page = site.call()
    site.emit("turn_ended", turn=1, text="A table.", source="speech")
    site.emit("transcript", text="For six.")
    site.emit("turn_reopened", turn=1)
    site.emit("turn_ended", turn=1, text="A table. For six.", source="speech")
    expect(page.locator(".turn.caller .words")).to_have_text(["A table. For six."])


def test_tasks_show_as_text_and_their_buttons_reach_the_server(site: Site) -> None:
    page = site.call()
    site.emit("task", task="t", request=MARKUP, status="working", result="")
    site.emit("task_progress", task="t", text=MARKUP)
    site.emit("approval_requested", approval="a", task="t", question=MARKUP)
    site.emit("text_shown", text=MARKUP)
    expect(page.locator(".request, .detail, .question, .shown .words")).to_have_text([MARKUP] * 4)
    page.click(".decline")
    page.click(".cancel")
    assert page.evaluate("stub.sent") == [
        {"type": "approval", "approval": "a", "approved": False},
        {"type": "cancel_task", "task": "t"},
    ]
    site.emit("call_ended", reason="Gone.")
    expect(page.locator("#tasks button")).to_have_count(0)

"""Pointing, acting and checking, in a real Chromium."""

import base64
import json
from io import BytesIO

import pytest
from browsing import HTML, act, browser, do, done, drive, paths, publish, until
from endpoints import answering
from PIL import Image
from programs import needs

from benchmarks.computer.sites import serving
from voice_server.computer import Grounding
from voice_server.errors import VoiceServerError
from voice_server.testing import use

EVERY_CONTROL = """<p id=out>Nothing yet</p><script>const log = word => out.textContent += ' ' + word</script>
<input aria-label=Name oninput="log(value)" onkeydown="event.key == 'Escape' && log('escaped')">
<select aria-label=Day onchange="log(value)"><option>Monday<option>Friday</select>
<input aria-label=Born type=date onchange="log(value)">
<iframe srcdoc="<button onclick=parent.out.append('.framed')>In a frame</button>"></iframe><div id=host></div>
<script>host.attachShadow({mode: 'open'}).innerHTML = '<button onclick=log("shadowed")>In a shadow</button>'</script>
<button onmousedown="window.held = true">Piece</button> <button onmouseup="held && log('dropped')">Square</button>
<div style="height: 3000px"></div><script>addEventListener('scroll', () => log('scrolled'), {once: true})</script>"""
CANVAS = """<body style="margin:0"><canvas id=c width=1280 height=700></canvas><p id=out>Untouched</p><script>
const pen = c.getContext('2d'); pen.fillStyle = 'red'; pen.fillRect(900, 480, 60, 60);
c.onclick = e => out.textContent = pen.getImageData(e.x, e.y, 1, 1).data[0] ? 'Hit it' : 'Missed'</script>"""


def picture(url):
    return Image.open(BytesIO(base64.b64decode(url.partition(",")[2])))


def test_one_plan_takes_every_action_with_no_further_thought(site):
    publish(site, index=EVERY_CONTROL, next="<p>The second page</p>")
    run = drive(
        site,
        act(
            do("type", 2, "Ada", expect="Ada"),
            do("keys", text="Escape"),
            do("select", "Day", "Friday"),
            do("type", "Born", "3 May 1990"),
            do("click", "In a frame"),
            do("click", "In a shadow"),
            do("drag", "Piece", to="Square"),
            do("scroll"),
            do("wait", text="0.2", expect="Ada escaped Friday 1990-05-03.framed shadowed dropped scrolled"),
            do("navigate", text="/next"),
        ),
        done("the second page", "It is open."),
    )
    assert [outcome for _, outcome in run.steps] == ["done"] * 10
    assert (run.status, run.result, len(run.prompts), run.questions) == ("done", "It is open.", 2, [])
    assert "[2] textbox 'Name'" in run.prompts[0]


def test_a_plan_stops_at_a_surprise_and_a_mistake_is_explained(site):
    publish(site, index=EVERY_CONTROL)
    mistakes = [
        do("click", 99),
        do("click", 1),
        do("select", "Day", "Never"),
        do("keys", text="Fly"),
        {"do": "jump"},
    ]
    run = drive(
        site, act(do("click", "Piece", expect="Won"), do("scroll")), *map(act, mistakes), "Just words."
    )
    assert [outcome for _, outcome in run.steps] == ["unexpected", *["refused"] * 4]
    told = (
        "Expected 'Won'",
        "no element 99",
        "only text",
        "Monday, Friday",
        "keys, such as",
        "no valid action",
    )
    assert all(words in run.prompts[-1] for words in (*told, "no valid call")) and run.status == "failed"


def test_an_element_that_changed_while_the_model_thought_is_not_clicked(site):
    swap = "<script>setInterval(() => price.textContent = performance.now(), 300)</script>"
    publish(site, index=f"<p><b id=price>$5</b> <button onclick=\"fetch('/hit')\">Take</button></p>{swap}")
    run = drive(site, act(do("click", "Take")), delay=1)
    assert "has changed since" in run.prompts[1] and paths(site) == ["/"]


def test_done_needs_evidence_that_came_after_the_action(site):
    publish(site, index="<p>Orders are confirmed here</p><button>Buy</button>")
    claims = done("Your order is placed"), done("Orders are confirmed")
    run = drive(site, act(do("click", "Buy")), *claims, agrees=bool)
    assert run.status == "failed" and run.prompts[-1].count("has not appeared") == 2


def test_a_loop_is_noticed_and_ended(site):
    publish(site, index="<button>Again</button>")
    run = drive(site, *[act(do("click", 1))] * 20)
    assert run.status == "failed" and len(run.steps) == 2 and "(reflection)" in run.prompts[-1]
    assert len(run.prompts) == 5


def test_a_correction_and_a_stop_come_before_the_next_action(site):
    publish(site, index="<button onclick=\"fetch('/hit')\">Go</button>")
    plan = act(do("wait", text="1"), do("click", "Go"))

    async def steer(task, audience):
        await until(lambda: len(audience.of("tool_started")) == 2)
        task.interrupt("No, the other one.")
        await until(lambda: len(audience.of("tool_started")) == 3)
        task.cancel()

    run = drive(site, plan, plan, meanwhile=steer)
    assert (run.status, paths(site)) == ("cancelled", ["/"]) and "No, the other one." in run.prompts[1]


def test_a_vision_model_gets_numbers_on_the_screenshot_and_may_point(site):
    publish(site, index=f"{CANVAS}<button style='position:fixed;left:100px;top:100px'>Menu</button>")
    run = drive(browser(site.url, vision=True, watching=False), act(do("click", [930, 510])), done("Hit it"))
    red, green, blue = (shot := picture(run.pictures[0][0])).getpixel((101, 90))
    assert run.status == "done" and shot.size == (1280, 800) and min(red, blue) > 180 > 100 > green


@pytest.mark.parametrize("scale", [None, 1000])
def test_a_description_becomes_a_point_with_coordinates_scaled_both_ways(site, scale):
    def find_red(body):
        shot = picture(body["messages"][0]["content"][1]["image_url"]["url"])
        assert shot.size == (640, 640) and "the red square" in json.dumps(body)
        left, top, right, bottom = (
            shot.getchannel("G").point(lambda g: 255 * (g < 40)).crop((200, 0, 640, 540)).getbbox()
        )
        factor = (scale or 640) / 640
        return f"({(200 + (left + right) / 2) * factor}, {(top + bottom) / 2 * factor})"

    publish(site, index=CANVAS)
    with answering(find_red) as url:
        tool = browser(site.url, grounding=Grounding(url, size=(640, 640), scale=scale))
        run = drive(tool, act(do("click", "the red square")), done("Hit it"))
    assert run.status == "done" and run.pictures == [[], []]


def test_code_keeps_its_variables_has_no_network_and_passes_the_guardian(site):
    needs("bwrap")
    rows = "".join(
        f"<li>Ferry ${fare} <button onclick=\"fetch('/x', {{method: 'POST'}})\">Take</button>"
        for fare in (9, 4)
    )
    publish(site, index=f"<ul>{rows}</ul>")
    programs = (
        "best = min((i for i in page.look() if i['name'] == 'Take'), key=lambda i: i['context'])",
        f"import socket\nprint(best['context'])\nsocket.create_connection(('127.0.0.1', {site.port}), 1)",
        "page.click(99)",
        "page.click(best['number'])",
    )
    run = drive(browser(site.url, code=True), *(use("run_code", code=code) for code in programs))
    assert all(
        words in run.prompts[-1] for words in ("printed: Ferry $4 Take", "ConnectionRefused", "no element 99")
    )
    assert (run.status, len(run.questions), paths(site)) == ("declined", 1, ["/"])


def test_best_of_two_without_a_reset_only_reads(site):
    publish(
        site, index="<p>Left is 1</p><p>Right is 2</p><form method=post action=/x><button>Go</button></form>"
    )
    first, second = [act(do("click", "Go")), done("Left is 1", "One.")], [done("Right is 2", "Two.")]
    run = drive(browser(site.url, attempts=2), *first, *second, verdicts=[{"best": 2}], agrees=bool)
    assert (run.result, run.questions, paths(site)) == ("Two.", [], ["/", "/"])


def test_best_of_two_with_a_reset_repeats_only_the_winner_and_asks_for_that():
    forms = "".join(f"<form method=post action=/{name}><button>{name}</button></form>" for name in "ab")
    with serving({"/": forms, "/a": "Took a", "/b": "Took b"}) as site:
        trials = act(do("click", "a")), done("Took a"), act(do("click", "b")), done("Took b")
        tool = browser(site.url, attempts=2, reset=site.posts.clear)
        run = drive(tool, *trials, done("Took a"), verdicts=[{"best": 1}], agrees=bool)
    assert (run.status, site.posts, run.questions) == ("done", [("/a", {})], ["Shall I press a?"])


BAD_PAGES = {
    "never settles": "<p id=p></p><script>setInterval(() => { p.textContent = Math.random(); fetch('/') }, 20)</script>",
    "opens dialogs": "<script>for (let i = 0; i < 100; i++) { alert(i); confirm(i); prompt(i) }</script>",
    "hangs": "<p>Hello</p><script>setTimeout(() => { while (true); }, 50)</script>",
    "crashes": "<script>setTimeout(() => { for (const all = []; ; ) all.push(Array(1e7).fill(0.5)) }, 50)</script>",
    "is huge": "".join(f"<div><a href=/{n}>Item {n}</a></div>" for n in range(25_000)),
    "never loads": None,
}


@pytest.mark.parametrize("name", BAD_PAGES)
def test_a_bad_page_costs_a_bounded_prompt_and_is_reported_as_not_done(site, name):
    site.pages["/"] = 200, HTML, BAD_PAGES[name] and BAD_PAGES[name].encode()
    run = drive(site, done("Your order is placed"))
    assert run.status == "failed" and "couldn't do that" in run.result
    assert 0 < max(map(len, run.prompts)) < 16_000


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"start_url": "file:///etc/passwd"}, "http or https"),
        ({"allow": ["example.org"]}, "must include the start's host"),
        ({"allow": ["https://127.0.0.1/"]}, "write example.com"),
        ({"secrets": {"pin": "1"}}, "at least 4"),
        ({"attempts": 0}, "attempts must be"),
        ({"chromium": "no-such-browser"}, "no-such-browser is not found"),
    ],
)
def test_an_authors_mistake_is_named(given, cause):
    with pytest.raises((ValueError, VoiceServerError), match=cause):
        browser(**{"start_url": "http://127.0.0.1:1/"} | given)

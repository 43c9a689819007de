"""A page's messages and images, and its view of the journal, by the routes and the data channel."""

import asyncio
import io
import json

import pytest
from PIL import Image
from servers import eventually, fake_engines, fake_server, in_real_time, journal_in, of_type
from visitors import SDP, bearer, mounted_server, placed, signing_in

from voice_server import Agent, pictures
from voice_server.messages import MOST_DATA_BYTES
from voice_server.server import image_uploads
from voice_server.testing import FakeChatModel
from voice_server.transports.webrtc.dialler import Line, connected

KEY, OWN = "key-of-the-page-tests", {"Resume-Key": "the-secret-of-this-one-call"}
# Each is as large as may be, and grows most when it is escaped or spaced.
LARGEST = [
    "\x7f" * (MOST_DATA_BYTES - 2),
    "😀" * (MOST_DATA_BYTES // 4 - 1),
    [0] * (MOST_DATA_BYTES // 2 - 1),
]


async def echo(name, data, ctx):
    ctx.send(name, data)


ECHO = Agent("Be brief.", on_message=echo)


def message(name, data=None, **more):
    fields = {"type": "page_message", "name": name, "data": data, **more}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def exchanging(http, method="POST", path="/calls"):
    async def exchange(offer):
        return (await http.request(method, path, content=offer, headers=SDP | OWN)).raise_for_status().text

    return exchange


def png():
    Image.new("RGB", (2560, 100), "red").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def seeing():
    return fake_engines(chat_model=FakeChatModel(delay=0, sees=True))


@in_real_time
async def test_the_largest_messages_cross_the_channel_and_a_reconnect_neither_loses_nor_repeats_one():
    async with (
        fake_server(ECHO) as http,
        connected(first := Line(), exchanging(http), "127.0.0.1") as channel,
    ):
        await eventually(lambda: first.events)
        for number, data in enumerate(LARGEST, 1):
            channel.send(message("large", data, number=number))
        await eventually(lambda: len(of_type(first.events, "message_sent")) == 3)
        seen = first.events[: first.events.index(of_type(first.events, "message_sent")[1]) + 1]
        path = f"/calls/{(await http.get('/calls')).json()[0]['id']}?seen={len(seen)}"
        async with connected(second := Line(), exchanging(http, "PUT", path), "127.0.0.1") as again:
            await eventually(lambda: second.events)
            again.send(message("large", LARGEST[2], number=3))
            again.send(message("new", "last", number=4))
            await eventually(
                lambda: "new" in [each["name"] for each in of_type(second.events, "message_sent")]
            )
    assert [each["data"] for each in of_type(seen + second.events, "message_sent")] == [*LARGEST, "last"]


@pytest.mark.parametrize(
    ("data", "count", "cause"), [(1, 300, "20"), ("a" * 16_300, 50, "32 KiB")], ids=["small", "large"]
)
@in_real_time
async def test_a_page_that_sends_too_fast_is_told_why_and_keeps_its_call(data, count, cause):
    async def ignore(name, data, ctx):
        return

    agent = Agent("Be brief.", on_message=ignore)
    async with (
        fake_server(agent) as http,
        connected(line := Line(), exchanging(http), "127.0.0.1") as channel,
    ):
        await eventually(lambda: line.events)
        for _ in range(count):
            channel.send(message("fast", data))
        channel.send(json.dumps({"type": "text", "text": "Hello"}))
        await eventually(lambda: of_type(line.events, "turn_ended") + of_type(line.events, "call_ended"))
        assert not of_type(line.events, "call_ended")
    refusals = of_type(line.events, "error")
    assert len(refusals) + len(of_type(line.events, "message_received")) == count
    assert (refusals[0]["source"], cause in refusals[0]["message"]) == ("client", True)


@in_real_time
async def test_a_flood_still_ends_the_call():
    async with fake_server(ECHO) as http, connected(line := Line(), exchanging(http), "127.0.0.1") as channel:
        await eventually(lambda: line.events)
        for _ in range(900):
            channel.send(message(""))
        while (await http.get("/readyz")).json()["calls"]:
            await asyncio.sleep(0.05)
        journal = journal_in(await http.get(f"/calls/{(await http.get('/calls')).json()[0]['id']}/events"))
    assert journal[-1]["reason"] == "The client sent too many events."


@in_real_time
async def test_the_route_refuses_a_message_with_its_cause():
    async with fake_server(ECHO) as http:
        route = f"/calls/{await placed(http, {})}/events"
        large = await http.post(route, content=message("n", "a" * MOST_DATA_BYTES))
        assert (large.status_code, "The limit is 16,384" in large.text) == (400, True)
        while (fast := await http.post(route, content=message("n", "a" * 16_000))).status_code == 202:
            pass
        assert (fast.status_code, "32 KiB" in fast.text, "retry-after" in fast.headers) == (429, True, True)


async def only_the_last_reads_everything(http, call_id, *readers):
    async def check():
        route = f"/calls/{call_id}/events"
        whole = journal_in(await http.get(route, headers=readers[-1]))
        place = whole.index(of_type(whole, "outside_event")[0])
        assert whole[place]["data"] == {"risk": "high"}
        for headers in readers[:-1]:
            response = await http.get(route, params={"seen": place}, headers=headers)
            assert journal_in(response)[0] == whole[place] | {"name": "", "data": {}}

    await http.post(f"/calls/{call_id}/events", json={"type": "fraud", "risk": "high"}, headers=readers[-1])
    await check()
    await http.delete(f"/calls/{call_id}", headers=readers[-1])
    await asyncio.sleep(0.3)  # for it to be read from the store
    await check()


@in_real_time
async def test_only_the_back_end_reads_the_whole_journal():
    async with fake_server(api_key=KEY) as http:
        token = bearer((await http.post("/tokens", headers=bearer(KEY))).json()["token"])
        await only_the_last_reads_everything(http, await placed(http, token), token, bearer(KEY))
    async with mounted_server(authenticate=signing_in(ann="ann"), operator=signing_in(boss=None)) as http:
        await only_the_last_reads_everything(
            http, await placed(http, bearer("ann")), *map(bearer, ("ann", "boss"))
        )
    async with fake_server() as http:
        callers = OWN, {"Caller-Key": "k" * 22}, bearer("token"), {"Sec-Fetch-Site": "same-origin"}
        await only_the_last_reads_everything(http, await placed(http, OWN), *callers, {})


@in_real_time
async def test_an_image_is_taken_under_a_mount_from_another_origin():
    page, options = {"Origin": "https://app.example"}, {"allowed_origins": "https://app.example"}
    async with mounted_server(engines=seeing(), authenticate=signing_in(ann="ann"), **options) as http:
        call = f"/calls/{await placed(http, bearer('ann'))}"
        asking = page | {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "content-type",
        }
        assert (await http.options(f"{call}/images", headers=asking)).status_code == 200
        for content, status in ((png(), 202), (b"no image", 400)):
            answer = await http.post(f"{call}/images", content=content, headers=page | bearer("ann"))
            assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (
                status,
                page["Origin"],
            )
        (image,) = of_type(
            journal_in(await http.get(f"{call}/events", headers=bearer("ann"))), "image_received"
        )
    assert (image["width"], image["height"]) == (1280, 50)


@in_real_time
async def test_an_image_for_a_model_that_cannot_see_is_refused_as_that():
    async with fake_server() as http:
        refusal = await http.post(f"/calls/{await placed(http, {})}/images", content=png())
    assert (refusal.status_code, "cannot see" in refusal.text) == (400, True)


@in_real_time
async def test_images_past_the_size_or_the_rate_are_refused_before_they_are_decoded(monkeypatch):
    async def endless():
        for _ in range(pictures.MOST_BYTES // 2**16 + 1):
            yield bytes(2**16)

    decoded = []
    monkeypatch.setattr(image_uploads, "PER_MINUTE", 1)
    monkeypatch.setattr(
        image_uploads, "read_picture", lambda file: decoded.append(1) or pictures.read_picture(file)
    )
    async with fake_server(engines=seeing()) as http:
        route = f"/calls/{await placed(http, {})}/images"
        for content in (bytes(pictures.MOST_BYTES + 1), endless()):
            assert (await http.post(route, content=content)).status_code == 413
        answers = await asyncio.gather(*(http.post(route, content=b"no image") for _ in range(12)))
    assert sorted(each.status_code for each in answers) == [400] * 8 + [429] * 4
    assert len(decoded) == 8

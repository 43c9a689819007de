"""Each limit of the deployment page: how to send so much, and what comes of a size within it and past it."""

import gzip
import io
import json
from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

from limits.attempts import HEAD, JSON, SDP

KIB, MIB = 1024, 1024**2
CHUNKED = f"POST /tokens {HEAD}Transfer-Encoding: chunked\r\n\r\n"
SECTION = (
    "m=video 0 UDP/TLS/RTP/SAVPF 97\r\na=mid:{}\r\na=rtpmap:97 VP8/90000\r\na=rtcp-mux\r\n"
    "a=ice-ufrag:abcd\r\na=ice-pwd:abcdefghijklmnopqrstuv\r\na=setup:actpass\r\n"
)
LIVE = {"last": "session.input_audio.mute", "path": "/v1/live/sessions"}


class Limit(NamedTuple):
    send: Callable  # given a client and a size
    within: int
    taken: str  # a pattern for the outcome
    past: int
    refused: str


def padded(size, **fields):
    return json.dumps(fields).ljust(size)


def nested(depth):
    return '{"type": "deep", "in": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def picture(pixels):
    Image.new("1", (10_000, pixels // 10_000)).save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()


def audio(size):
    return {"type": "input_audio_buffer.append", "audio": "AAAA" * (size // 4)}


def item(**fields):
    return {"type": "conversation.item.create", "item": fields}


def message(text, parts=1):
    return item(role="user", content=[{"type": "input_text", "text": text}] * parts)


def update(**session):
    return {"type": "session.update", "session": session}


def start(**session):
    return {"type": "session.start", "session": {"model": "live", **session}}


def more_sections(count):
    return "".join(SECTION.format(each) for each in range(1, count + 1))


def codecs(count):
    return "a=rtpmap:0 PCMU/8000\r\na=rtcp-fb:* nack\r\n" * count


def form(client, parts):
    files = [("other", (None, "a" * 100))] * (parts - 1)
    return client.post("/v1/realtime/calls", None, None, files=[*files, ("sdp", (None, "v=0"))])


def compressed(client, size):
    body = gzip.compress(b"{}" + b" " * size, 1) if size else b"{}"
    return client.post("/tokens", body, JSON | ({"Content-Encoding": "gzip"} if size else {}))


def body(path, limit, taken, headers=JSON):
    return Limit(lambda c, n: c.post(path, padded(n), headers), limit, taken, 20 * MIB, "413")


def event(make, within, past, refused):
    return Limit(lambda c, n: c.post_to_a_call("events", make(n)), within, "202", past, refused)


def burst(each, within, past):
    return Limit(lambda c, n: c.post_to_a_call("events", *[each] * n), within, "202", past, "429")


def offer(make, within, past, refused):
    return Limit(lambda c, n: c.offer(make(n)), within, "201", past, refused)


def realtime(make, within, past, refused):
    return Limit(lambda c, n: c.events(make(n)), within, "taken", past, refused)


LIMITS = {
    "a request's head": Limit(
        lambda c, n: c.raw(f"GET /healthz {HEAD}Long: ", "a" * n, "\r\n\r\n"),
        15 * KIB,
        "200",
        MIB,
        "400|closed",
    ),
    "a query": Limit(
        lambda c, n: c.raw(f"GET /healthz?{'a&' * n} {HEAD}\r\n"), 7000, "200", MIB, "400|closed"
    ),
    "a body in one-byte chunks": Limit(
        lambda c, n: c.raw(CHUNKED, "2\r\n{}\r\n", "1\r\n \r\n" * n, "0\r\n\r\n"), 5000, "201", 70_000, "413"
    ),
    "a compressed body": Limit(compressed, 0, "201", 10 * MIB, "400"),
    "silent connections": Limit(lambda c, n: c.first_of_many(n, ""), 200, "200", 400, "closed"),
    "connections with half a body": Limit(
        lambda c, n: c.first_of_many(n, CHUNKED), 200, "200", 400, "closed"
    ),
    "the body of /tokens": body("/tokens", 64 * KIB, "201"),
    "the body of /tasks": body("/tasks", 64 * KIB, "400 .*text"),
    "the body of /dial": body("/dial", 64 * KIB, "403 .*destination"),
    "the body of /twilio/voice": body("/twilio/voice", 64 * KIB, "403 .*signature"),
    "the body of /twilio/status": body("/twilio/status", 64 * KIB, "403 .*signature"),
    "the body of /calls": body("/calls", 64 * KIB, "400 .*not an SDP", SDP),
    "the body of /v1/live/sessions": body("/v1/live/sessions", 256 * KIB, "400 .*transport"),
    "the body of a client secret": body("/v1/realtime/client_secrets", 256 * KIB, "200"),
    "the parts of a form": Limit(form, 16, "400 .*no audio", 1000, "400 .*Too many"),
    "a token's metadata": Limit(
        lambda c, n: c.post("/tokens", {"metadata": {"a": "a" * n}}), 3800, "201", 60_000, "400 .*4096"
    ),
    "a token's life": Limit(
        lambda c, n: c.post("/tokens", {"seconds": n}), 3600, "201", 10**400, "400 .*3600"
    ),
    "a caller's id": Limit(
        lambda c, n: c.post("/tokens", {"caller": "a" * n}), 200, "201", 60_000, "400 .*200"
    ),
    "the calls listed": Limit(lambda c, n: c.get(f"/calls?limit={n}"), 1000, "200", 10**30, "422"),
    "an offer in a form": Limit(
        lambda c, n: c.offer(f"a=x:{'a' * n}\r\n", "multipart"), 62 * KIB, "201", 250 * KIB, "400 .*65536"
    ),
    "an offer's sections": offer(more_sections, 7, 300, "400 .*8 media"),
    "an offer's candidates": offer(
        lambda n: "a=candidate:1 1 udp 1 a.local 9 typ host\r\n" * n, 99, 1000, "400 .*100 ICE"
    ),
    "an offer's codecs": offer(codecs, 390, 1500, "400 .*400 codecs"),
    "an offer's lines": offer(
        lambda n: "".join(f"a=ssrc:{each} a\r\n" for each in range(n)), 1150, 4000, "400 .*1200 lines"
    ),
    "a posted event": event(lambda n: {"type": "news", "digits": "4 " * (n // 2)}, 63 * KIB, 20 * MIB, "413"),
    "JSON's depth": event(nested, 32, 30_000, "400 .*JSON"),
    "typed text": event(lambda n: {"type": "text", "text": "4 " * (n // 2)}, 4000, 60_000, "400 .*4000"),
    "keys in an event": event(lambda n: {"type": "keys", "keys": "1" * n}, 64, 60_000, "400 .*64"),
    "a page's message": event(
        lambda n: {"type": "page_message", "name": "a", "data": [0] * n}, 8000, 20_000, "400 .*16,384"
    ),
    "a burst of events": burst({"type": "hold", "on": False, "more": "a" * 5000}, 45, 500),
    "a burst of texts": burst({"type": "text", "text": "Hello."}, 50, 500),
    "a burst of keys": burst({"type": "keys", "keys": "1" * 50}, 10, 500),
    "a burst of a page's messages": burst(
        {"type": "page_message", "name": "a", "data": "a" * 16_000}, 15, 500
    ),
    "an image's bytes": Limit(
        lambda c, n: c.post_to_a_call("images", picture(10_000).ljust(n)),
        8 * MIB,
        "400 .*see",
        40 * MIB,
        "413",
    ),
    "an image's pixels": Limit(
        lambda c, n: c.post_to_a_call("images", picture(n)), 50 * 10**6, "400 .*see", 10**8, "400 .*pixels"
    ),
    "a message on the data channel": Limit(
        lambda c, n: c.on_the_channel(padded(n, type="drop_turn")), 64 * KIB, "taken", 256 * KIB, ".*65536"
    ),
    "an endless message on the data channel": Limit(
        lambda c, n: c.on_the_channel(" " * n), 300 * KIB, ".*65536", 2 * MIB, ".*far larger"
    ),
    "data channels": Limit(
        lambda c, n: c.on_the_channel(more_channels=n), 63, "taken", 500, ".*64 data channels"
    ),
    "a Realtime event": realtime(lambda n: update(tracing=[0] * n), 85_000, 5_000_000, ".*262144"),
    "a Realtime event of audio": realtime(audio, 16 * MIB - 100, 40 * MIB, "closed"),
    "audio that waits": Limit(
        lambda c, n: c.events(*[audio(64_000 * 50)] * (n // 50)), 300, "taken", 450, ".*300 s"
    ),
    "a Realtime item's text": realtime(lambda n: message("4 " * (n // 2)), 32_000, 4 * MIB, ".*32000"),
    "a Realtime item's parts": realtime(lambda n: message("a", n), 64, 5000, ".*64"),
    "a Realtime client's tools": realtime(
        lambda n: update(tools=[{"name": f"tool{each}"} for each in range(n)]), 128, 5000, ".*128"
    ),
    "a burst of Realtime events": Limit(
        lambda c, n: c.events(*[update()] * n), 490, "taken", 1500, "Too many|closed"
    ),
    "a message's fragments": Limit(lambda c, n: c.frames(n), 20_000, "input_audio", 10**6, "closed"),
    "a call's sockets": Limit(lambda c, n: c.sidebands(n), 4, "session.created", 20, ".*5 sockets"),
    "a Live session's history": Limit(
        lambda c, n: c.events(start(input=[{"role": "user", "content": [{"text": "a"}]}] * n), **LIVE),
        *(128, "taken", 5000, ".*128"),
    ),
    "a Live client's note": Limit(
        lambda c, n: c.events(start(), {"type": "session.thinking.append", "content": "a" * n}, **LIVE),
        *(4000, "taken", 250_000, ".*4000"),
    ),
    "a message from Twilio": Limit(lambda c, n: c.from_twilio(1, n), 63 * KIB, "taken", 8 * MIB, ".*65536"),
    "a burst from Twilio": Limit(lambda c, n: c.from_twilio(n, 0), 4500, "taken", 10_000, ".*too many"),
    "a SIP message": Limit(lambda c, n: c.sip(f"Long: {'a' * n}\r\n"), 16_000, "answered", 60_000, "dropped"),
    "a SIP message's headers": Limit(lambda c, n: c.sip("A: b\r\n" * n), 240, "answered", 2000, "dropped"),
}

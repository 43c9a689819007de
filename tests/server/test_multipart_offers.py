"""`POST /v1/realtime/calls` with a multipart body, whose parts may or may not have a filename."""

import pytest
from servers import an_offer, fake_server, in_real_time

from voice_server.transports.openai.wire import MAX_EVENT_BYTES

ROUTE = "/v1/realtime/calls"
FORM = {"Content-Type": "multipart/form-data; boundary=Edge"}
with_and_without_a_filename = pytest.mark.parametrize(
    "filename", ["", '; filename="blob"'], ids=["field", "file"]
)


def form(filename, **parts):
    opening = '--Edge\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
    pieces = (opening.format(name, filename).encode() + content + b"\r\n" for name, content in parts.items())
    return b"".join(pieces) + b"--Edge--\r\n"


async def chunked(body):
    for start in range(0, len(body), 1000):
        yield body[start : start + 1000]


def refusal_in(response):
    return response.status_code, response.json()["error"]["message"]


@with_and_without_a_filename
@in_real_time
async def test_an_offer_is_answered_however_its_form_is_sent(filename):
    offer = (await an_offer()).encode()
    whole = form(filename, sdp=offer, session='{"instructions": "Grüße 你好"}'.encode())
    async with fake_server() as http:
        for body, headers in [
            (whole, FORM),
            (chunked(whole), FORM),
            (whole, {"Content-Type": "Multipart/Form-Data; boundary=Edge"}),
            (form(filename, sdp=offer), FORM),
        ]:
            response = await http.post(ROUTE, content=body, headers=headers)
            assert (response.status_code, response.text[:3]) == (201, "v=0"), response.text


@with_and_without_a_filename
@in_real_time
async def test_a_bad_part_is_refused_with_its_cause(filename):
    offer = (await an_offer()).encode()
    async with fake_server() as http:
        for parts, cause in [
            ({"session": b"{}"}, "not an SDP offer"),
            ({"sdp": b"hello"}, "not an SDP offer"),
            ({"sdp": offer + b"a=tool:\xff\r\n"}, "The SDP offer is not text"),
            ({"sdp": offer, "session": b"{"}, "The session is not valid JSON"),
            ({"sdp": offer, "session": b'{"model": "\xff"}'}, "The session is not valid JSON"),
            ({"sdp": offer, "session": b"[]"}, "The session must be a JSON object"),
            ({"sdp": offer, "session": '{"größe": 1}'.encode()}, "session.größe"),
        ]:
            status, message = refusal_in(
                await http.post(ROUTE, content=form(filename, **parts), headers=FORM)
            )
            assert (status, cause in message) == (400, True), message
        assert "voice_server_live_calls 0.0" in (await http.get("/metrics")).text


@with_and_without_a_filename
@in_real_time
async def test_the_whole_form_has_a_size_limit_with_or_without_a_length(filename):
    half = b" " * (MAX_EVENT_BYTES // 2)
    body = form(filename, sdp=(await an_offer()).encode() + half, session=b"{}" + half)
    async with fake_server() as http:
        for content in (body, chunked(body)):
            response = await http.post(ROUTE, content=content, headers=FORM)
            assert refusal_in(response) == (413, f"The body is larger than {MAX_EVENT_BYTES} bytes.")


@in_real_time
async def test_a_body_that_is_no_form_is_refused_with_its_cause():
    async with fake_server() as http:
        for body, headers, cause in [
            (form("", sdp=b"v=0"), {"Content-Type": "multipart/form-data"}, "Missing boundary"),
            (b"v=0", FORM, "Invalid multipart data"),
            (b"--Edge\r\nContent-Disposition: form-data\r\n\r\nv=0\r\n--Edge--\r\n", FORM, '"name"'),
        ]:
            status, message = refusal_in(await http.post(ROUTE, content=body, headers=headers))
            assert (status, cause in message) == (400, True), message

"""Servers with no key: which are refused, and what the others give to a stranger behind a proxy."""

import asyncio
from uuid import uuid4

import pytest
from servers import every_route, fake_server, in_real_time
from visitors import bearer, mounted_server, placed, signing_in, status_of

from benchmarks.transports.carrier import PUBLIC_URL, TOKEN, Carrier
from voice_server.errors import VoiceServerError
from voice_server.transports.webrtc.dialler import Line

TWILIO = {"twilio_auth_token": TOKEN, "public_url": PUBLIC_URL}
PAGES, HEALTH = {"/", "/dialler", "/inspector"}, {"/healthz", "/readyz"}
PLACING = {"/calls", "/ice-servers", "/pipelines", "/v1/live/sessions", "/v1/realtime"}
PLACING |= {"/v1/realtime/calls", "/v1/realtime/client_secrets"}


async def open_paths(http, headers):
    """With no headers, these requests are just as a proxy's that adds none."""
    routes = [route for route in every_route() if route[0] != "WS" or "Host" not in headers]  # it has its own
    statuses = [(path, await status_of(http, method, path, headers)) for method, path in routes]
    return {path for path, status in statuses if status not in (401, 403)}


@pytest.mark.parametrize(
    ("server", "options", "advice"),
    [
        (mounted_server, {}, "authenticate.*allow_no_key"),
        (mounted_server, {"operator": signing_in(boss=None)}, "authenticate.*allow_no_key"),
        (fake_server, {"public_url": PUBLIC_URL}, "VOICE_SERVER_API_KEY.*--allow-no-key"),
        (fake_server, TWILIO | {"twilio_auth_token": " "}, "VOICE_SERVER_API_KEY"),
    ],
)
@in_real_time
async def test_a_server_that_would_let_anyone_in_does_not_start(server, options, advice):
    with pytest.raises(VoiceServerError, match=advice):
        async with server(**options):
            pass


@pytest.mark.parametrize("server", [fake_server, mounted_server])
@in_real_time
async def test_with_twilios_token_and_no_key_only_the_signed_and_health_routes_are_served(server):
    async with server(**TWILIO) as http:
        for headers in ({}, {"Host": "phone.example"}, {"X-Forwarded-For": "127.0.0.1"}):
            assert await open_paths(http, headers) == HEALTH
        assert (await http.get("/client/voice-call.js")).status_code == 403
        assert "VOICE_SERVER_API_KEY" in (await http.post("/dial")).json()["detail"]
        assert await Carrier(str(http.base_url), Line()).ticket()


@in_real_time
async def test_a_mount_for_twilio_with_an_operator_takes_no_other_calls():
    async with mounted_server(operator=signing_in(boss=None), **TWILIO) as http:
        assert await open_paths(http, {}) == PAGES | HEALTH
        assert (await http.get("/calls", headers=bearer("boss"))).status_code == 200
        assert await Carrier(str(http.base_url), Line()).ticket()


@pytest.mark.parametrize(
    ("server", "options"),
    [(fake_server, {}), (fake_server, {"public_url": PUBLIC_URL}), (mounted_server, {})],
)
@in_real_time
async def test_allow_no_key_opens_calls_and_nothing_else(server, options):
    async with server(allow_no_key=True, **options) as http:
        assert await open_paths(http, {}) == PAGES | HEALTH | PLACING
        assert (await http.get("/calls")).status_code == 403
        route = f"/calls/{await placed(http, own := {'Resume-Key': str(uuid4())})}/events"
        assert [(await http.get(route, headers=each)).status_code for each in (own, {})] == [200, 403]
        assert (await http.post(route, json={"type": "paid"}, headers=own)).status_code == 403


@in_real_time
async def test_a_local_server_gives_nothing_to_a_proxy_that_it_was_not_told_of():
    async with fake_server() as http:
        assert await open_paths(http, {"X-Forwarded-For": "198.18.0.1"}) == PAGES | HEALTH
        reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
        writer.write(b"GET /calls HTTP/1.0\r\nHost: %s\r\n\r\n" % http.base_url.netloc)  # as nginx does
        assert b" 403 " in await reader.readline()
        writer.close()

"""HTTP clients that send nothing, or never finish."""

import asyncio
from contextlib import suppress

import pytest
from servers import fake_server, in_real_time

from limits.attempts import HEAD, KEY, Client
from voice_server.server import http_connections


@pytest.mark.parametrize(
    ("start", "trickle"),
    [
        ("", b""),
        ("GET /healthz HTTP/1.1\r\nHost: ", b"a"),
        (f"GET /healthz {HEAD}\r\nGET /healthz HTTP/1.1\r\nHost: ", b"a"),
        (f"POST /tokens {HEAD}Content-Length: {10**12}\r\n\r\n", b"a"),
    ],
    ids=["nothing", "a head", "a second head", "a refused body"],
)
@in_real_time
async def test_a_connection_is_closed_though_its_client_trickles(start, trickle, monkeypatch):
    monkeypatch.setattr(http_connections, "HEAD_SECONDS", 0.3)
    async with fake_server(api_key=KEY) as http:
        reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
        writer.write(start.encode())
        reading = asyncio.create_task(reader.read())
        while not (await asyncio.wait([reading], timeout=0.05))[0]:
            writer.write(trickle)
        with suppress(ConnectionError):
            assert b"HTTP/1.1 5" not in reading.result()
        writer.close()


@in_real_time
async def test_a_slow_body_and_a_quiet_web_socket_outlast_the_deadline_for_a_head(monkeypatch):
    async def slowly():
        yield b"{"
        await asyncio.sleep(1)
        yield b"}"

    monkeypatch.setattr(http_connections, "HEAD_SECONDS", 0.5)
    async with fake_server(api_key=KEY) as http, Client(http, None).realtime() as (link, _):
        minted = await http.post("/tokens", content=slowly(), headers={"Authorization": f"Bearer {KEY}"})
        await (await link.ping())
    assert minted.status_code == 201

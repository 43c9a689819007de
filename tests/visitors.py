"""An application with its own sign-in that mounts the server, and the requests of its visitors."""

import asyncio
import socket
from contextlib import asynccontextmanager
from typing import Annotated
from unittest.mock import patch

import httpx2
import uvicorn
import websockets
from fastapi import FastAPI, Header, HTTPException
from scenarios import AGENT
from servers import an_offer, eventually, fake_engines

from voice_server.embedding import mount
from voice_server.engines.engines import Engines

SDP = {"Content-Type": "application/sdp"}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def signing_in(**users):
    """A dependency that gives what is listed for the name in `Authorization`."""

    def signed_in(authorization: Annotated[str, Header()] = ""):
        if (name := authorization.removeprefix("Bearer ")) not in users:
            raise HTTPException(401, "Sign in.")
        return users[name]

    return signed_in


@asynccontextmanager
async def mounted_server(agent=AGENT, engines=None, **options):
    """Yields a client whose paths start at the mount."""
    with patch.object(Engines, "chosen_by", lambda *_, **__: engines or fake_engines()):
        mount(app := FastAPI(), "/voice", agent, **{"echo_cancellation": False, "max_calls": 50} | options)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(app, log_level="error", log_config=None, ws="websockets-sansio")
        running = asyncio.create_task((server := uvicorn.Server(config))._serve([listener]))
        await eventually(lambda: server.started)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/voice"
        try:
            async with httpx2.AsyncClient(base_url=url, trust_env=False) as http:
                yield http
        finally:
            server.should_exit = True
            await running


def socket_to(http, path, **options):
    return websockets.connect(f"ws{str(http.base_url).rstrip('/')[4:]}{path}", proxy=None, **options)


async def handshake(http, path, **options):
    try:
        async with socket_to(http, path, **options):
            return 101
    except websockets.InvalidStatus as refusal:
        return refusal.response.status_code


async def status_of(http, method, path, headers):
    if method == "WS":
        return await handshake(http, path, additional_headers=headers)
    return (await http.request(method, path, headers=headers)).status_code


async def placed(http, headers, path="/calls"):
    """The id of a new call. Its audio never connects, so it stays live until it is hung up."""
    offer = await an_offer()
    if path == "/v1/live/sessions":
        body = {"session": {"model": "any"}, "transport": {"type": "webrtc", "sdp": offer}}
        return (await http.post(path, json=body, headers=headers)).raise_for_status().json()["session"]["id"]
    response = await http.post(path, content=offer, headers=SDP | headers)
    return response.raise_for_status().headers["location"].rpartition("/")[2]

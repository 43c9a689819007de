"""Serves the scripted recogniser over Deepgram's WebSocket protocol, with a hosted service's delays."""

import asyncio
import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl, urlsplit

from websockets import ConnectionClosed, Request, Response
from websockets.asyncio.server import ServerConnection, broadcast, serve

from voice_server.errors import VoiceServerError

from .scripted_recogniser import Transcription, Utterances

CONNECT_SECONDS = 0.15
RESULT_SECONDS = 0.15  # from audio or a Finalize to its result


@contextmanager
def scripted_recogniser(port: int, utterances: Utterances) -> Iterator[str]:
    """Serve the recogniser on loopback within the block, and yield its base URL."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise VoiceServerError(
            f"Cannot serve the scripted recogniser on port {port}: {error.strerror}."
        ) from None
    stop = threading.Event()

    async def run() -> None:
        handler = partial(_transcribe, utterances)
        async with serve(handler, sock=listener, process_request=_admit, compression=None, close_timeout=1):
            await asyncio.to_thread(stop.wait)

    (thread := threading.Thread(target=asyncio.run, args=[run()])).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    finally:
        stop.set()
        thread.join()


def _rate_of(request: Request) -> int:
    """Return the sample rate that a request names, or 0 unless its audio is 16-bit mono."""
    query = dict(parse_qsl(urlsplit(request.path).query))
    is_pcm = query.get("encoding") == "linear16" and query.get("channels", "1") == "1"
    return int(query["sample_rate"]) if is_pcm and query.get("sample_rate", "").isdecimal() else 0


async def _admit(connection: ServerConnection, request: Request) -> Response | None:
    if not _rate_of(request):
        return connection.respond(HTTPStatus.BAD_REQUEST, "Give encoding=linear16, a sample_rate and mono.")
    await asyncio.sleep(CONNECT_SECONDS)
    return None


async def _transcribe(utterances: Utterances, connection: ServerConnection) -> None:
    assert connection.request
    transcription, loop = Transcription(utterances, _rate_of(connection.request)), asyncio.get_running_loop()
    with suppress(ConnectionClosed):
        async for message in connection:
            if isinstance(message, bytes):
                result = transcription.feed(message, time.perf_counter())
            elif (kind := json.loads(message)["type"]) == "CloseStream":
                return
            else:
                result = transcription.finalize() if kind == "Finalize" else None
            if result:  # `broadcast` needs no task, and skips a socket that has closed meanwhile
                loop.call_later(RESULT_SECONDS, broadcast, [connection], json.dumps(result))

"""Starts the servers that a benchmark needs: an agent's, in a process of its own, and scripted endpoints."""

import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from voice_server.errors import VoiceServerError

from .scripted_chat import ChatHandler, ChooseTool, ScriptedChat

EXIT_SECONDS = 20


@dataclass(frozen=True)
class Server:
    """A server that is running in another process."""

    url: str
    pid: int


@contextmanager
def served(
    agent: Path, flags: Sequence[str], environment: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Run `voice-server serve` within the block. Its calls are kept only if the flags name a data folder."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "voice_server", "serve", str(agent), "--port=0"]
        with running([*command, f"--data-dir={folder}", *flags], environment) as server:
            yield server


@contextmanager
def running(command: Sequence[str], environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Run a server within the block. It prints "Open" and its URL when it is ready."""
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            assert process.stdout
            announcements = map(re.compile(r"Open (http://\S+)").search, process.stdout)
            if not (found := next(filter(None, announcements), None)):
                log.seek(0)
                raise VoiceServerError(f"The server did not start. {log.read()[-1000:].strip()}")
            # An agent that prints must not fill the pipe and stall.
            threading.Thread(target=_drain, args=[process.stdout], daemon=True).start()
            yield Server(found[1], process.pid)
        finally:
            process.terminate()
            try:
                process.wait(EXIT_SECONDS)
            except subprocess.TimeoutExpired:  # an overloaded server may not have seen its callers leave
                process.kill()


def scripted_model(
    port: int, chat: ScriptedChat | None = None, choose_tool: ChooseTool = lambda _: None
) -> AbstractContextManager[str]:
    """Serve a chat model that is as quick as a good hosted one, and yield its base URL.

    It answers as `chat` directs. If `choose_tool` names a tool, it calls that instead.
    """
    return endpoint("the scripted model", port, partial(ChatHandler, chat or ScriptedChat(), choose_tool))


@contextmanager
def endpoint(name: str, port: int, handler: Callable[..., BaseHTTPRequestHandler]) -> Iterator[str]:
    """Serve `handler` on loopback within the block, and yield its base URL."""
    try:
        server = _EndpointServer(("127.0.0.1", port), handler)
    except OSError as error:
        raise VoiceServerError(f"Cannot serve {name} on port {port}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


class _EndpointServer(ThreadingHTTPServer):
    request_queue_size = 128  # with the usual 5, one of many callers would wait a second to connect


def _drain(lines: Iterator[str]) -> None:
    with suppress(ValueError):  # it was closed
        for _ in lines:
            pass

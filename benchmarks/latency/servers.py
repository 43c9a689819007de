"""The servers that a benchmark starts: ours, in a process of its own, and a scripted chat model."""

import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from voice_server.errors import VoiceServerError

from . import script

FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND = 0.25, 80
Request = Mapping[str, Any]
ChooseTool = Callable[[Request], str | None]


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
    with TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        command = [sys.executable, "-P", "-m", "voice_server", "serve", str(agent), "--port=0"]
        command += [f"--data-dir={folder}", *flags]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process:
            try:
                assert process.stdout
                if not (
                    found := next(
                        filter(None, map(re.compile(r"Open (http://\S+)").search, process.stdout)), None
                    )
                ):
                    log.seek(0)
                    raise VoiceServerError(f"The server did not start. {log.read()[-1000:].strip()}")
                # An agent that prints must not fill the pipe and stall.
                threading.Thread(target=_drain, args=[process.stdout], daemon=True).start()
                yield Server(found[1], process.pid)
            finally:
                process.terminate()


@contextmanager
def scripted_model(
    port: int, short_reply: str = script.SHORT_REPLY, choose_tool: ChooseTool = lambda _: None
) -> Iterator[str]:
    """Serve a chat model that is as quick as a good hosted one, and yield its base URL.

    Its replies are the same for every agent. If `choose_tool` names a tool, it calls that instead.
    """
    own = {"short": short_reply, "choose_tool": staticmethod(choose_tool)}
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), type("Chat", (_ScriptedChat,), own))
    except OSError as error:
        raise VoiceServerError(f"Cannot serve the scripted model on port {port}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


class _ScriptedChat(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    short: str
    choose_tool: ChooseTool

    def do_POST(self) -> None:
        due = time.perf_counter() + FIRST_TOKEN_SECONDS
        deltas = self._deltas(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        with suppress(OSError):  # the agent has dropped the request
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for index, delta in enumerate(deltas):
                time.sleep(max(due + index / TOKENS_PER_SECOND - time.perf_counter(), 0))
                self._send(delta, None)
            self._send({}, "stop")
            self.wfile.write(b"data: [DONE]\n\n")

    def _deltas(self, request: Request) -> list[dict[str, Any]]:
        if name := self.choose_tool(request):
            function = {"name": name, "arguments": "{}"}
            return [
                {"tool_calls": [{"index": 0, "id": "scripted", "type": "function", "function": function}]}
            ]
        is_long = re.search(script.LONG_REPLY_CUE, str(request["messages"][-1]["content"]))
        tokens = re.findall(r"\s*\w+|\S", script.LONG_REPLY if is_long else self.short)
        return [{"content": token} for token in tokens]

    def _send(self, delta: dict[str, Any], finish_reason: str | None) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        chunk = {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
        self.wfile.write(f"data: {json.dumps(chunk | {'choices': [choice]})}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        return


def _drain(lines: Iterator[str]) -> None:
    with suppress(ValueError):  # it was closed
        for _ in lines:
            pass

"""The base of the scripted HTTP endpoints, which stream at a set pace over connections that stay open."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any


class StreamingHandler(BaseHTTPRequestHandler):
    """Takes a JSON request by POST, and gives it to `answer`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, request: dict[str, Any], arrived: float) -> None:
        raise NotImplementedError

    def handle(self) -> None:
        with suppress(ConnectionError):  # the agent has dropped the request
            super().handle()

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        arrived = time.perf_counter()
        try:
            self.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))), arrived)
        except (ValueError, LookupError, TypeError) as error:
            self.send_error(400, explain=f"The request cannot be read: {error!r}")

    def stream(self, content_type: str, pieces: Iterable[bytes], first_at: float, interval: float) -> None:
        """Send nothing until `first_at`, and then a piece at each interval."""
        time.sleep(max(first_at - time.perf_counter(), 0))
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for index, piece in enumerate(pieces):
            time.sleep(max(first_at + index * interval - time.perf_counter(), 0))
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: object) -> None:
        return

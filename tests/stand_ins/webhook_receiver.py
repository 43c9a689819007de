"""A receiver of webhooks that checks each message with the `standardwebhooks` library."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class WebhookReceiver:
    """Serves at `url`, and redirects to it from any other path, as frameworks do for a final slash.

    `secret` goes to the library as it is, text or bytes. `answer(message)` gives a status, or a status and
    headers, or None to keep the sender waiting. `messages` holds each verified one, whatever the answer.
    """

    def __init__(self, secret, answer=lambda message: 204, path="/hook"):
        self.answer, self.messages, self.violations, self.connections = answer, [], [], 0
        self.keys = []  # the Idempotency-Key of each message
        self._verifier, self._path, self._over = Webhook(secret), path, threading.Event()

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                receiver.connections += 1
                body = self.rfile.read(int(self.headers["content-length"]))
                if (answer := receiver._take(self.path, dict(self.headers), body)) is None:
                    receiver._over.wait()
                    return
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                with suppress(OSError):
                    self.send_response(status)
                    for header in headers.items():
                        self.send_header(*header)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}{self._path}"
        return self

    def __exit__(self, *_):
        self._over.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def ids(self):
        return [message["id"] for message in self.messages]

    def _take(self, path, headers, body):
        if path != self._path:
            self.violations.append(f"posted to {path}")
            return 308, {"Location": self._path}
        try:
            message = self._verifier.verify(body, headers)
        except (WebhookVerificationError, json.JSONDecodeError) as error:
            self.violations.append(str(error))
            return 401
        self.keys.append(headers.get("Idempotency-Key"))
        self.messages.append(message)
        return self.answer(message)

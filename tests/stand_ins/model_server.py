"""What the stand-ins for OpenAI's APIs and Ollama share: an HTTP/1.1 server, and a model to play."""

import base64
import json
import re
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY, MODEL = "sk-stand-in-0123456789", "the-model"
GREETING = "Hello there, how can I help?"
INPUT_TOKENS, CACHED_TOKENS = 111, 64
STALL, DROP = object(), object()  # in a stream: wait until the client leaves, or break the connection


@dataclass(frozen=True)
class Answer:
    """What the model writes. A word is a token, and so is a call."""

    text: str = ""
    calls: tuple = ()  # pairs of a name and its arguments
    thinking: int = 0  # tokens, before the text
    ending: str = (
        "stop"  # or "cap", "refusal", "filter", "error", "drop", "stall", or "nothing" for no events
    )

    @property
    def words(self):
        return re.findall(r"\s*\S+", self.text)

    @property
    def tokens(self):
        return self.thinking + len(self.words) + len(self.calls)

    def within(self, cap):
        if not cap or cap < 0 or self.tokens <= cap:
            return self
        text = "".join(self.words[: max(cap - self.thinking, 0)])
        return replace(self, text=text, calls=(), thinking=min(self.thinking, cap), ending="cap")


@dataclass
class Refusal(Exception):
    """An HTTP error. Put one in `script` to have it answer a sound request."""

    status: int
    message: str = "Something went wrong."
    param: str | None = None
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: object
    body: object
    is_first: bool  # on its connection
    has_left: object  # a function of the seconds to wait for that


class ModelServer:
    """Serves from a thread while it is entered. `script` holds the next answers and refusals.

    After those, the model calls a tool whose name the last turn has, reads out a result, fills in a schema
    or greets.
    """

    prefix = "/v1"
    text_only = None  # a `Refusal` for any request with a picture
    most_pictures = 20

    def __init__(self, *script, port=0):
        self.script, self.seen, self.violations, self.connections = list(script), [], [], 0
        self.accepted = []  # the bodies that the model has answered
        self.pictures = []  # for each request that could be answered, a list of the bytes of each
        self._port, self._sockets = port, set()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _handler_for(self))
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    @property
    def url(self):
        return self.root + self.prefix

    def respond(self, seen):
        """Return JSON, text, or a content type and the pieces to stream. Or raise `Refusal`."""
        raise NotImplementedError

    def error_body(self, refusal):
        kind = "invalid_request_error" if refusal.status < 500 else "server_error"
        fields = {"message": refusal.message, "type": kind, "param": refusal.param, "code": refusal.code}
        return {"error": fields}

    def require(self, holds, message, param=None, code=None, status=400):
        if not holds:
            self.violations.append(message)
            raise Refusal(status, message, param, code)

    def look_at(self, encoded):
        """Take a request's pictures, each in base64."""
        self.require(all(re.fullmatch(r"[A-Za-z0-9+/]+=*", each) for each in encoded), "illegal base64 data")
        if encoded and self.text_only:
            raise self.text_only
        if len(encoded) > self.most_pictures:
            raise Refusal(400, f"At most {self.most_pictures} image(s) may be provided in one request.")
        self.pictures.append([*map(base64.b64decode, encoded)])

    def next_answer(self, body, said, result, tools, schema):
        """Return the answer to a sound request. `tools` are schemas by name."""
        step = self.script.pop(0) if self.script else None
        if isinstance(step, Refusal):
            raise step
        self.accepted.append(body)
        if step:
            return step
        if result is not None:
            return Answer(result)
        if schema is not None:
            return Answer(json.dumps(_filled(schema)))
        asked = [name for name in tools if name in said.lower().split("\n\n")[0]]
        return Answer(calls=((asked[0], _filled(tools[asked[0]])),)) if asked else Answer(GREETING)


def text_of(content):
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content or [])


def parts_in(messages, kind):
    contents = [each.get("content") for each in messages]
    return [part for each in contents if isinstance(each, list) for part in each if part["type"] == kind]


def schema_in(instructions):
    """Return the schema that a system prompt ends with, which a model follows without being made to."""
    _, found, schema = instructions.partition("JSON of this schema: ")
    return json.loads(schema) if found else None


def _filled(schema):
    properties = schema.get("properties", {})
    return {name: properties[name].get("enum", ["Paris"])[0] for name in schema.get("required", [])}


def _handler_for(stand_in):
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def handle(self):
            stand_in.connections += 1
            stand_in._sockets.add(self.connection)
            self.is_first = True
            with suppress(OSError):
                super().handle()
            stand_in._sockets.discard(self.connection)

        def do_GET(self):
            url, sent = (
                urlsplit(self.path),
                self.rfile.read(length := int(self.headers.get("content-length", 0))),
            )
            if len(sent) < length:  # the client has given up
                return None
            body, query = json.loads(sent) if sent else None, dict(parse_qsl(url.query))
            seen = Seen(self.command, url.path, query, self.headers, body, self.is_first, self.has_left)
            stand_in.seen.append(seen)
            self.is_first = False
            try:
                answer = stand_in.respond(seen)
            except Refusal as refusal:
                return self.whole(refusal.status, stand_in.error_body(refusal), refusal.headers)
            return self.stream(*answer) if isinstance(answer, tuple) else self.whole(200, answer, {})

        do_POST = do_GET

        def has_left(self, seconds):
            return bool(select.select([self.connection], [], [], seconds)[0])

        def begin(self, status, headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

        def whole(self, status, answer, headers):
            kind = "text/plain" if isinstance(answer, str) else "application/json"
            data = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
            self.begin(status, {"Content-Type": kind, "Content-Length": len(data)} | headers)
            self.wfile.write(data)

        def stream(self, kind, pieces):
            self.begin(200, {"Content-Type": kind, "Transfer-Encoding": "chunked"})
            for piece in pieces:
                if piece is STALL or piece is DROP:
                    self.close_connection = True
                    return piece is STALL and self.has_left(60)
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data := piece.encode()), data))
            return self.wfile.write(b"0\r\n\r\n")

        def log_message(self, *_):
            pass

    return Handler

import asyncio
import inspect
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@pytest.fixture
def use():
    """Calls a tool by name as the runner would. `use.progress` holds what it reported."""

    def call(tools, name, /, call_id="call-1", **given):
        tool = next(tool for tool in tools if tool.name == name)
        keywords = tool.arguments.check(given)
        if tool.arguments.context_name:
            keywords[tool.arguments.context_name] = SimpleNamespace(
                task_id="task-1", call_id=call_id, caller="ada", progress=call.progress.append
            )
        result = tool.function(**keywords)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    call.progress = []
    return call


@pytest.fixture
def site():
    """Serves `pages`, a dict of path to (status, headers, body). A body of None never comes."""
    pages, requests, over = {}, [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(
                (self.path, self.headers, self.rfile.read(int(self.headers["content-length"] or 0)))
            )
            status, headers, body = pages.get(self.path, (404, {}, b""))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            over.wait() if body is None else self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        yield SimpleNamespace(
            pages=pages, requests=requests, port=server.server_port, host=host, url=f"http://{host}"
        )
        over.set()
        server.shutdown()

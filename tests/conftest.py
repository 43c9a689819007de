import os
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

for name in [name for name in os.environ if name.startswith("VOICE_SERVER_") and "CACHE_DIR" not in name]:
    del os.environ[name]
_DATA = tempfile.TemporaryDirectory()  # for the servers that a whole module shares
os.environ["VOICE_SERVER_DATA_DIR"] = _DATA.name
os.environ["XDG_CONFIG_HOME"] = _DATA.name
os.environ |= {"VOICE_SERVER_MEDIA_ADDRESS": "127.0.0.1", "OPENBLAS_NUM_THREADS": "1"}
os.environ["VOICE_SERVER_MAX_CALLS"] = "4"  # a measured limit would depend on what else the machine is doing
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "setsid"):
    with suppress(OSError):
        os.setsid()  # Linux shares the cores out by session, so that no worker starves another's reasoner


@pytest.fixture(autouse=True)
def data_dir(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("data")
    monkeypatch.setenv("VOICE_SERVER_DATA_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """Keys are hidden for the whole process, so one test's key would be masked in the next one's words."""
    monkeypatch.setattr("voice_server.redaction._known", set())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture
def site():
    yield from _serve_pages()


@pytest.fixture
def outside():
    """A second site."""
    yield from _serve_pages()


def _serve_pages():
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

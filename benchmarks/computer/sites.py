"""A small web server for made-up sites, which remembers what is posted to it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

Page = str | bytes | Callable[[dict[str, str]], str]  # HTML, a WAV file, or HTML made from the fields


@dataclass
class Served:
    """A running site's address, and the forms posted to it."""

    url: str = ""
    posts: list[tuple[str, dict[str, str]]] = field(default_factory=list)


@contextmanager
def serving(pages: Mapping[str, Page]) -> Iterator[Served]:
    served = Served()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            parts, sent = urlsplit(self.path), self.rfile.read(int(self.headers["content-length"] or 0))
            fields, page = dict(parse_qsl(sent.decode() or parts.query)), pages.get(parts.path)
            if self.command == "POST":
                served.posts.append((parts.path, fields))
            body = page(fields) if callable(page) else page or "<h1>Not found</h1>"
            with suppress(OSError):
                self.send_response(200 if page else 404)
                self.send_header("Content-Type", "audio/wav" if isinstance(body, bytes) else "text/html")
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else f"<meta charset=utf-8>{body}".encode())

        do_POST = do_GET

        def log_message(self, *_: object) -> None:
            return

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        served.url = f"http://127.0.0.1:{server.server_port}/"
        try:
            yield served
        finally:
            server.shutdown()


def with_menu(name: str, menu: Mapping[str, tuple[str, str]], others: Mapping[str, Page]) -> dict[str, Page]:
    """Make a site whose `menu` pages, each a title and a body, all link to each other."""
    links = "".join(f'<li><a href="{path}">{title}</a>' for path, (title, _) in menu.items())
    frame = f"<title>{{0}} | {name}</title><nav><ul>{links}</ul></nav><main><h1>{{0}}</h1>{{1}}</main>"
    footer = f"<footer><p>{name}. All rights reserved.</p></footer>"
    return {path: frame.format(*page) + footer for path, page in menu.items()} | dict(others)


def table(header: str, *rows: str) -> str:
    """Make a table from rows whose cells are separated by `|`."""
    lines = [f"<th>{header.replace('|', '<th>')}", *(f"<td>{row.replace('|', '<td>')}" for row in rows)]
    return f"<table><tr>{'<tr>'.join(lines)}</table>"


def form(action: str, button: str, **fields: str) -> str:
    """Make a form. Each field is `Label`, `Label:type` or `Label:one|two`."""
    html = ""
    for name, spec in fields.items():
        label, _, kind = spec.partition(":")
        control = f'<input name={name} type="{kind or "text"}">'
        if "|" in kind:
            control = f"<select name={name}><option>{kind.replace('|', '<option>')}</select>"
        elif kind == "textarea":
            control = f"<textarea name={name}></textarea>"
        html += f"<p><label>{label} {control}</label></p>"
    return f'<form method=post action="{action}">{html}<button>{button}</button></form>'


def button(action: str, label: str, value: str) -> str:
    return f'<form method=post action="{action}"><button name=id value="{value}">{label}</button></form>'

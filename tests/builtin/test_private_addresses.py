"""A wildcard admits only public addresses. Every name here resolves to loopback, by a fake resolver."""

import asyncio
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from voice_server import hosts
from voice_server.builtin import web
from voice_server.computer.browsing.site import HostAllowlist
from voice_server.tools.tool import ToolError

PAGE = 200, {"content-type": "text/plain"}, b"Hello"
SITE, NOBODY = "127.0.0.1", "127.0.0.2"


@pytest.fixture
def resolver(monkeypatch):
    """`answers` holds the addresses of each look-up in turn, and the last stays."""
    real, fake = socket.getaddrinfo, SimpleNamespace(answers=[[SITE]], asked=[])

    def getaddrinfo(host, port, *args, **kwargs):
        name = host.decode() if isinstance(host, bytes) else host
        if name.startswith("127."):
            return real(name, port, *args, **kwargs)
        fake.asked.append(name)
        addresses = fake.answers.pop(0) if fake.answers[1:] else fake.answers[0]
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in addresses]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setenv("no_proxy", "*")
    return fake


@pytest.fixture
def public(monkeypatch):
    """The loopback addresses that pass for public ones."""
    addresses = {SITE}
    monkeypatch.setattr(hosts, "is_public", addresses.__contains__)
    return addresses


def by_web(use, allow, name, port):
    return use(web(allow), "fetch_page", url=f"http://{name}:{port}/")


def by_browser(use, allow, name, port):
    async def get():
        async with HostAllowlist(f"http://start.test:{port}", ["start.test", *allow]).proxy() as proxy:
            reader, writer = await asyncio.open_connection(SITE, proxy)
            writer.write(b"\5\1\0\5\1\0\3" + bytes([len(name)]) + name.encode() + port.to_bytes(2))
            try:
                if (await reader.readexactly(12))[3]:
                    raise ToolError("not allowed")
                writer.write(f"GET / HTTP/1.0\r\nHost: {name}:{port}\r\n\r\n".encode())
                return (await reader.read()).decode().rpartition("\n")[2]
            finally:
                writer.close()

    return asyncio.run(get())


@pytest.fixture(params=[by_web, by_browser])
def get(request, use, site, resolver):
    site.pages["/"] = PAGE
    wildcard = f"*.shop.test:{site.port}"
    return lambda *more: request.param(use, [wildcard, *more], "a.shop.test", site.port)


def test_a_wildcard_does_not_admit_a_private_address(get, site, caplog):
    for more in ([], ["a.shop.test:1"]):
        with pytest.raises(ToolError, match="not allowed") as refusal:
            get(*more)
    assert site.requests == []
    assert SITE not in str(refusal.value) and f"a.shop.test resolves to {SITE}" in caplog.text


def test_a_host_that_is_named_exactly_may_be_private(get, site):
    assert get(f"a.shop.test:{site.port}") == "Hello"


def test_one_private_address_among_public_ones_is_enough_to_refuse(get, resolver, public):
    resolver.answers = [[SITE, NOBODY]]
    with pytest.raises(ToolError, match="not allowed"):
        get()


def test_the_connection_goes_to_a_checked_address_with_no_second_look_up(get, site, resolver, public):
    public.add(NOBODY)
    resolver.answers = [[NOBODY, SITE], ["127.0.0.3"]]
    assert (get(), resolver.asked) == ("Hello", ["a.shop.test"])
    assert site.requests[0][1]["host"] == f"a.shop.test:{site.port}"


def test_a_redirect_to_a_private_address_is_refused(use, site, resolver):
    site.pages |= {"/": (302, {"location": f"http://a.shop.test:{site.port}/in"}, b""), "/in": PAGE}
    with pytest.raises(ToolError, match="not allowed"):
        use(web([site.host, f"*.shop.test:{site.port}"]), "fetch_page", url=site.url)
    assert [path for path, *_ in site.requests] == ["/"]


def test_a_relative_redirect_keeps_the_name_and_is_checked_anew(use, site, resolver, public):
    site.pages |= {"/": (302, {"location": "/in"}, b""), "/in": PAGE}
    fetch = use, [f"*.shop.test:{site.port}"], "a.shop.test", site.port
    assert by_web(*fetch) == "Hello"
    resolver.answers = [[SITE], [NOBODY]]
    with pytest.raises(ToolError, match="not on the public"):
        by_web(*fetch)


def test_only_the_log_has_the_text_of_a_failure(use, site, resolver, caplog):
    resolver.answers = [[]]
    with pytest.raises(ToolError, match=r"^The page could not be fetched\.$"):
        by_web(use, [f"*.shop.test:{site.port}"], "a.shop.test", site.port)
    assert "not known" in caplog.text


def test_the_certificate_is_verified_for_the_name(use, resolver, public, tmp_path, monkeypatch, caplog):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nHello")

    key, certificate = tmp_path / "key", tmp_path / "certificate"
    making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=shop -addext subjectAltName=DNS:a.shop.test"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with HTTPServer((SITE, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        tools = web(f"*.shop.test:{server.server_port}")
        try:
            assert use(tools, "fetch_page", url=f"a.shop.test:{server.server_port}") == "Hello"
            with pytest.raises(ToolError, match="could not be fetched"):
                use(tools, "fetch_page", url=f"b.shop.test:{server.server_port}")
        finally:
            server.shutdown()
    assert "mismatch" in caplog.text


def test_addresses_are_told_apart_without_connecting():
    public = ["8.8.8.8", "100.128.0.1", "2606:4700::1111", "64:ff9b::808:808"]
    others = """0.0.0.0 10.1.2.3 100.64.0.1 127.8.8.8 169.254.1.1 172.16.0.1 192.0.0.100 192.168.1.1
        198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:100.64.0.1
        64:ff9b::a00:1 64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: fc00::1 fe80::1%eth0 fec0::1 ff0e::1"""
    assert list(filter(hosts.is_public, public + others.split())) == public

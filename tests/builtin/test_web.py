import gzip
import importlib

import httpx2
import pytest

from voice_server.hosts import Host, may_use_proxy
from voice_server.tools.tool import ToolError

module = importlib.import_module("voice_server.builtin.web")
HTML = {"content-type": "text/html"}


@pytest.fixture
def fetch(site, use):
    return lambda url: use(module.web(allow=[site.host]), "fetch_page", url=url)


def test_a_page_is_reduced_to_its_text(site, fetch):
    page = b"<title>Shop</title><script>x('<p>')</script><nav>Menu</nav><p>Fish &amp;\n<b>chips</b><li>R&D"
    site.pages |= {"/": (302, {"location": "/shop"}, b""), "/shop": (200, HTML, page)}
    assert fetch(site.url) == "Shop\nFish & chips\nR&D"


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/plain; charset=koi8-r", "чай".encode("koi8-r")),
        ("text/html", "<meta charset='windows-1251'>чай".encode("cp1251")),
        ("text/html; charset=nonsense", "чай".encode()),
    ],
)
def test_the_charset_is_respected(site, fetch, kind, body):
    site.pages["/"] = 200, {"content-type": kind}, body
    assert fetch(site.url) == "чай"


@pytest.mark.parametrize(
    ("entry", "url", "admitted"),
    [
        ("Shop.test", "https://SHOP.test/a", True),
        ("shop.test", "https://shop.test:8443", False),
        ("shop.test", "https://shop.test:80", False),
        ("shop.test:443", "https://shop.test", True),
        ("shop.test", "https://a.shop.test", False),
        ("*.shop.test", "https://a.b.shop.test", True),
        ("*.shop.test", "https://workshop.test", False),
        ("*.shop.test", "https://a.shop.test.other.test", False),
    ],
)
def test_hosts_match_exactly(entry, url, admitted):
    address = httpx2.URL(url)
    assert Host.parse(entry, "web").admits(address.host, address.port or 443, address.scheme) is admitted


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "127.0.0.2", "[::1]:8000", "LocalHost"])
def test_only_loopback_bypasses_the_proxy(host):
    assert not may_use_proxy(f"http://{host}/v1")
    assert may_use_proxy("http://localhost.shop.test/v1")


def test_other_hosts_and_schemes_are_refused_also_after_a_redirect(site, fetch):
    for url in (f"http://localhost:{site.port}/hidden", f"ftp://{site.host}/hidden", "http://[bad"):
        site.pages["/"] = 302, {"location": url}, b""
        for address in (url, site.url):
            with pytest.raises(ToolError):
                fetch(address)
    assert "/hidden" not in [path for path, *_ in site.requests]


def test_size_is_bounded_after_decompression(site, fetch):
    site.pages["/"] = 200, HTML | {"content-encoding": "gzip"}, gzip.compress(b"a" * 20_000_000)
    text = fetch(site.url)
    assert "too large" in text and "[1996" in text and len(text) <= 4000


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        ((302, {"location": "/"}, b""), "too many"),
        ((500, {}, b""), "500"),
        ((200, {"content-type": "image/png"}, b""), "not text"),
    ],
)
def test_a_bad_page_is_explained(site, fetch, page, reason):
    site.pages["/"] = page
    with pytest.raises(ToolError, match=reason):
        fetch(site.url)


def test_a_page_that_never_ends_is_given_up(site, fetch, monkeypatch):
    monkeypatch.setattr(module, "SECONDS", 0.2)
    site.pages["/"] = 200, HTML, None
    with pytest.raises(ToolError, match="did not load"):
        fetch(site.url)


@pytest.mark.parametrize("allow", [[], ["*"], ["https://shop.test"]])
def test_a_mistaken_allow_list_fails_at_once(allow):
    with pytest.raises(ValueError, match="web"):
        module.web(allow=allow)

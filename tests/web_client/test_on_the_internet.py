"""Chromium reaches a server that has a key: through nginx, under a prefix, with TLS and coturn."""

import ssl
import subprocess
from contextlib import suppress

import httpx2
import pytest
from playwright.sync_api import expect
from plugged_in import with_fakes
from programs import TURN_SECRET, coturn, free_port, needs, started, until
from servers import real_server

from voice_server.audio.files import write_wav
from voice_server.audio.frames import silence

KEY = "key-of-the-proxy-tests"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate both.pem; ssl_certificate_key both.pem;
    location /voice/ {{ proxy_pass {upstream}; }}
  }}
}}
"""
RELAYED_CALL = """async (token) => {
  const { VoiceCall } = await import("./client/voice-call.js");
  const call = Object.assign(new VoiceCall({ relay: true }), { token });
  await call.start();
  call.sendText("Hello");
  return new Promise((done) =>
    call.addEventListener("journal", ({ detail }) => detail.heard && done(detail.heard)));
}"""


@pytest.fixture(scope="module")
def browser(launch_chromium, tmp_path_factory):
    write_wav(quiet := tmp_path_factory.mktemp("microphone") / "quiet.wav", silence(16000), 16000)
    with launch_chromium(f"--use-file-for-fake-audio-capture={quiet}") as launched:
        yield launched


@pytest.fixture
def folder(tmp_path):
    needs("openssl")
    flags = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout both.pem -out both.pem"
    names = "-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *flags.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "agent.py").write_text("from voice_server import Agent\nagent = Agent('Be brief.')")
    return tmp_path


def new_token(folder, url):
    trust = ssl.create_default_context(cafile=folder / "both.pem")
    with suppress(httpx2.ConnectError):
        return httpx2.post(f"{url}/tokens", auth=("", KEY), verify=trust, trust_env=False).json()["token"]


def hold_a_call(page):
    page.click("#call")
    expect(page.locator("body")).to_have_attribute("data-state", "live", timeout=30_000)
    page.fill("#text", "Hello")
    page.press("#text", "Enter")
    expect(page.locator(".turn.agent .words")).to_have_text("Very well.", timeout=30_000)
    page.click("#call")


@pytest.mark.parametrize("strips_prefix", [True, False])
def test_a_link_with_a_token_gives_one_call_behind_nginx(browser, folder, strips_prefix):
    needs("nginx")
    public = f"https://127.0.0.1:{(port := free_port())}/voice"
    with real_server(folder / "agent.py", env=with_fakes(folder, api_key=KEY, public_url=public)) as (_, url):
        (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=url + "/" * strips_prefix))
        with started("nginx", "-p", folder, "-e", "stderr", "-c", "nginx.conf"):
            page = browser.new_page(ignore_https_errors=True)
            page.goto(f"{public}/#token={until(lambda: new_token(folder, public))}")
            hold_a_call(page)
            page.click("#call")
            expect(page.locator("#notice")).to_contain_text("has been used")
            page.close()


def test_over_its_own_tls_the_key_opens_the_pages_and_a_token_gets_turn_credentials(browser, folder):
    relay = {"turn_url": f"turn:127.0.0.1:{(turn := free_port())}", "turn_secret": TURN_SECRET}
    environment = with_fakes(folder, api_key=KEY, tls_certificate=folder / "both.pem", **relay)
    with coturn(folder, "127.0.0.1", turn), real_server(folder / "agent.py", env=environment) as (_, url):
        (page := browser.new_page(ignore_https_errors=True)).goto(f"{url}/#token=old")
        expect(page.locator("#notice")).to_contain_text("needs a key")
        assert page.evaluate(RELAYED_CALL, new_token(folder, url)) == "Very well."
        page.close()
        page = browser.new_page(
            ignore_https_errors=True, http_credentials={"username": "me", "password": KEY}
        )
        page.goto(url)
        hold_a_call(page)
        page.goto(f"{url}/inspector")
        expect(page.locator("#calls li")).to_have_count(2)
        page.close()

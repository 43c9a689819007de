"""Starts the system's Chromium for one task: a fresh profile, behind the proxy, at low priority."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.async_api import Error, async_playwright

from voice_server.computer.browsing.site import Site
from voice_server.computer.browsing.tab import opened
from voice_server.computer.executor import OpenSurface
from voice_server.computer.screen import Broken
from voice_server.errors import VoiceServerError
from voice_server.hosts import OWN_BROWSER
from voice_server.tools.threads import in_thread

log = logging.getLogger("voice_server")
NAMES = (
    *("chromium", "chromium-browser", "google-chrome", "chrome"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--autoplay-policy=no-user-gesture-required"),
    # No way round the proxy: not for loopback, name look-ups or WebRTC.
    *("--proxy-bypass-list=<-loopback>", "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"),
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
AGENT = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{}.0.0.0 Safari/537.36 {}"
)
# Playwright starts it in a session of its own, where `nice` alone would have no effect.
LOW_PRIORITY = '#!/bin/sh\n{{ echo 19 >/proc/self/autogroup; }} 2>/dev/null\nexec nice -n 19 {} "$@"\n'


def find_chromium(given: str | os.PathLike[str] | None) -> str:
    """Return the path of the given program, or of a Chromium on `PATH`."""
    if not (found := next(filter(None, map(shutil.which, [os.fspath(given)] if given else NAMES)), None)):
        raise VoiceServerError(
            f"browser: {given or 'Chromium'} is not found. Run `apt install chromium`, or give chromium=PATH."
        )
    return found


@asynccontextmanager
async def launched(program: str, site: Site) -> AsyncIterator[OpenSurface]:
    """Start Chromium and its proxy, and yield a function that opens a tab on the site."""
    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(site.allowlist.proxy())
        agent = AGENT.format(await in_thread(lambda: _version_of(program)), OWN_BROWSER)
        flags = [*FLAGS, f"--proxy-server=socks5://127.0.0.1:{port}", f"--user-agent={agent}"]
        if sys.platform == "linux":
            (script := Path(stack.enter_context(TemporaryDirectory()), "chromium")).touch(0o700)
            script.write_text(LOW_PRIORITY.format(shlex.quote(program)))
            program = str(script) if os.access(script, os.X_OK) else program
        playwright = await stack.enter_async_context(async_playwright())
        launch = partial(playwright.chromium.launch, executable_path=program, args=flags)
        try:
            # As root, Chromium does not start with its sandbox.
            browser = await launch(chromium_sandbox=not hasattr(os, "geteuid") or os.geteuid() != 0)
        except Error as error:
            log.warning(
                "Chromium did not start. It needs user namespaces for its sandbox. %s", error.message[:600]
            )
            raise Broken("The browser did not start.") from None
        stack.push_async_callback(browser.close)
        yield partial(opened, browser, site)


@cache
def _version_of(program: str) -> str:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
    return found[0] if (found := re.search(r"\d+", said)) else "140"

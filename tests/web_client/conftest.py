"""The system's Chromium, with a fake microphone and no way to resolve an outside name."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import pytest
from playwright.sync_api import Browser, sync_playwright

CHROMIUM_ARGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-loopback-in-peer-connection",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
    "--disable-features=WebRtcHideLocalIpsWithMdns",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
)

LaunchChromium = Callable[..., AbstractContextManager[Browser]]


# Not session-wide: while Playwright runs, its event loop makes asyncio.run() fail in other tests.
@pytest.fixture(scope="module")
def launch_chromium() -> Iterator[LaunchChromium]:
    """Use as `with launch_chromium(*extra_args) as browser`."""
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("chromium is not on PATH")

    with sync_playwright() as playwright:

        @contextmanager
        def launch(*extra_args: str) -> Iterator[Browser]:
            args = [*CHROMIUM_ARGS, *extra_args]
            with playwright.chromium.launch(executable_path=executable, args=args) as browser:
                yield browser

        yield launch


@pytest.fixture(scope="module")
def browser(launch_chromium: LaunchChromium) -> Iterator[Browser]:
    with launch_chromium() as browser:
        yield browser

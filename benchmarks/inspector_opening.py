"""Times Chromium opening an hour-long call. Usage: python -m benchmarks.inspector_opening"""

import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from voice_server.settings import Settings
from voice_server.testing import run

from .latency.servers import served
from .profiling_cost import cpu_seconds

HELLO = Path(__file__).parents[1] / "examples/hello.py"
CHROMIUM_ARGS = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def main() -> None:
    with TemporaryDirectory() as folder:
        run(cpu_seconds(Settings(data_dir=Path(folder)), seconds=3600))
        with (
            served(HELLO, [f"--data-dir={folder}"]) as server,
            sync_playwright() as playwright,
            playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_ARGS
            ) as browser,
        ):
            for _ in range(5):
                with browser.new_page() as page:
                    began = time.perf_counter()
                    page.goto(f"{server.url}/inspector")
                    page.wait_for_function("() => document.querySelector('#waterfall table')")
                    page.evaluate(PAINTED)
                    print(f"{time.perf_counter() - began:.2f} s, {page.locator('#turns li').count()} turns")


if __name__ == "__main__":
    main()

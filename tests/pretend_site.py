"""The call page against routed HTTP and a stubbed peer connection."""

from pathlib import Path
from typing import Any

from playwright.sync_api import Page, Route, expect

CLIENT = Path(__file__).parents[1] / "web_client"
PREFIX = "/voice/"


class Site:
    """The page, served under a path prefix by a pretend server."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.ready = True
        self.reachable = True
        self.refusal: tuple[int, str] | None = None
        self.holds_offers = False
        self.offers: list[Route] = []
        page.add_init_script(path=Path(__file__).parent / "web_client/peer_stub.js")
        page.route("**/*", self._serve)

    def _serve(self, route: Route) -> None:
        path = route.request.url.partition(PREFIX)[2]
        if path == "":
            policy = {"Content-Security-Policy": "default-src 'self'"}
            route.fulfill(path=CLIENT / "index.html", headers=policy)
        elif path.startswith("client/"):
            route.fulfill(path=CLIENT / path.removeprefix("client/"))
        elif not self.reachable:
            route.abort()
        elif path == "readyz":
            route.fulfill(status=200 if self.ready else 503, json={})
        elif path == "pipelines":
            route.fulfill(json={"default": "streaming", "available": ["cascade", "streaming"]})
        elif route.request.method == "POST":
            self.offers.append(route)
            if not self.holds_offers:
                self.answer()
        else:
            route.fulfill(status=204)

    def answer(self) -> None:
        if self.refusal:
            self.offers[-1].fulfill(status=self.refusal[0], json={"detail": self.refusal[1]})
        else:
            self.offers[-1].fulfill(status=201, body="answer", headers={"Location": "/calls/abc"})

    def open(self, origin: str = "http://localhost") -> Page:
        self.page.goto(origin + PREFIX)
        return self.page

    def call(self) -> Page:
        self.open().click("#call")
        self.expect_state("live")
        return self.page

    def emit(self, event_type: str, **fields: Any) -> None:
        self.page.evaluate("event => stub.emit(event)", {"type": event_type, **fields})

    def expect_state(self, state: str) -> None:
        expect(self.page.locator("body")).to_have_attribute("data-state", state)

    def expect_notice(self, text: str) -> None:
        expect(self.page.locator("#notice")).to_contain_text(text)

    def expect_released(self) -> None:
        self.expect_state("idle")
        assert self.page.evaluate("stub.microphones.every(track => track.readyState === 'ended')")
        assert self.page.evaluate("stub.peers.every(peer => peer.connectionState === 'closed')")

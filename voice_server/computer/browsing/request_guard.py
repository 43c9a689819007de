"""Holds back whatever a page sends that would change something, until the caller agrees."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright.async_api import BrowserContext, Dialog, Download, Error, Request, Route, WebSocketRoute

from voice_server.computer.browsing.fields import FieldTracker, fields_of_body, fields_of_query
from voice_server.computer.browsing.risk import address_is_risky, exceeds_consent
from voice_server.computer.browsing.site import Site
from voice_server.computer.guardrail import ActionGuardrail
from voice_server.computer.watching import Watcher
from voice_server.tools.wording import Unsayable

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
QUIET_SECONDS, SETTLE_SECONDS, LOAD_SECONDS, DOWNLOAD_SECONDS = 0.25, 3, 15, 120
MOST_QUESTIONS = 3  # that one action may lead to
NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


@dataclass
class _CurrentAction:
    step: str
    agreed: str  # all that the caller has said yes to for this action
    asked: int = 0
    stopped_by: Exception | None = None


class RequestGuard:
    """The check on a browser context's requests, socket messages, dialogs and downloads."""

    def __init__(
        self, site: Site, guardrail: ActionGuardrail, watcher: Watcher, tracker: FieldTracker
    ) -> None:
        self._site, self._guardrail, self._watcher = site, guardrail, watcher
        self._tracker, self._wording = tracker, tracker.wording
        self._phrase = guardrail.driver.language.phrase
        self._acting: _CurrentAction | None = None
        self._touched = False
        self._asking = asyncio.Lock()
        self._open: set[Request] = set()
        self._active_at = 0.0

    async def attach(self, context: BrowserContext) -> None:
        await context.route("**/*", self._route)
        await context.route_web_socket("**/*", self._socket)
        context.on("requestfinished", self._ended)
        context.on("requestfailed", self._ended)
        context.on("dialog", self._dialog)

    @contextmanager
    def during(self, step: str, agreed: str, *, touches: bool = True) -> Iterator[None]:
        """Attribute what the page sends meanwhile to one action, and raise what stopped that action.

        If the action does not touch the page, what the page sends is dropped without a question.
        """
        acting = _CurrentAction(step, agreed)
        self._acting, self._touched = acting if touches else None, touches or self._touched
        try:
            yield
        finally:
            self._acting = None
            if acting.stopped_by:
                raise acting.stopped_by

    async def settle(self) -> None:
        """Wait until the network is quiet or time runs out. Time spent asking the caller does not count."""
        self._active_at, waited = time.monotonic(), 0.0
        while self._asking.locked() or self._open or time.monotonic() - self._active_at < QUIET_SECONDS:
            loading = any(request.is_navigation_request() for request in self._open)
            if waited > (LOAD_SECONDS if loading else SETTLE_SECONDS) and not self._asking.locked():
                self._open.clear()
                return
            await asyncio.sleep(0.05)
            waited = 0.0 if self._asking.locked() else waited + 0.05

    async def within(self, seconds: float, job: Awaitable[None]) -> None:
        """Await `job`, or raise `TimeoutError` after `seconds`.

        Time spent asking the caller does not count, since a dialog holds up the click that opened it.
        """
        running = asyncio.ensure_future(job)
        try:
            while seconds > 0 and not running.done():
                await asyncio.wait([running], timeout=0.1)
                seconds -= 0 if self._asking.locked() else 0.1
            if not running.done():
                raise TimeoutError
            running.result()
        finally:
            running.cancel()

    async def download(self, download: Download) -> None:
        """Save a download if the site has a folder and the caller agrees, or else cancel it."""
        name, folder = Path(download.suggested_filename).name.lstrip(".") or "download", self._site.downloads

        async def save() -> None:
            assert folder
            names = (folder / f"{number or ''} {name}".strip() for number in range(10_000))
            async with asyncio.timeout(DOWNLOAD_SECONDS):
                await download.save_as(path := next(path for path in names if not path.exists()))
            self._watcher.note("dialog", f"Downloaded {path.name}.")

        def question() -> str:
            return self._phrase("shall_download", name=self._wording.value(name))

        if not folder or not await self._permitted("download", question, save):
            self._watcher.note("browser", f"{name} was not downloaded.")
            with suppress(Error):
                await download.cancel()

    async def _route(self, route: Route, request: Request) -> None:
        url = request.url
        changes = (
            request.method not in SAFE_METHODS
            or address_is_risky(url)
            or self._site.secret_store.shows_in(urlsplit(url).query)
        )
        harmless = self._site.is_harmless(url)

        async def release() -> None:
            self._open.add(request)
            await route.continue_()

        with suppress(Error):  # the page has gone
            if not self._site.allowlist.admits(url):
                self._watcher.note("browser", f"{urlsplit(url).netloc} is not an allowed host.")
            elif harmless or not changes:
                return await release()
            else:
                body, kind = request.post_data_buffer or b"", request.headers.get("content-type", "")
                if await self._permitted("send", partial(self._about_sending, url, body, kind), release):
                    return None
                address = unquote(url.partition("?")[0])
                self._watcher.note("browser", f"What the page tried to send to {address} was dropped.")
            await route.abort("aborted")  # for any other reason, an error page would replace this one
        return None

    async def _socket(self, socket: WebSocketRoute) -> None:
        if not self._site.allowlist.admits(socket.url):
            await socket.close()
            return
        server, unprompted = socket.connect_to_server(), set[str | bytes]()
        harmless = self._site.is_harmless(socket.url)

        async def forward(message: str | bytes) -> None:
            async def release() -> None:
                server.send(message)

            if not self._touched and len(unprompted) < 100:
                unprompted.add(message)  # such as a heartbeat, which no action has caused
            if harmless or message in unprompted:
                return await release()
            body = message.encode(errors="replace") if isinstance(message, str) else message
            await self._permitted(
                "send", partial(self._about_sending, socket.url.partition("?")[0], body), release
            )
            return None

        socket.on_message(forward)

    async def _dialog(self, dialog: Dialog) -> None:
        self._watcher.note("dialog", dialog.message)

        def question() -> str:
            says = self._phrase("page_says", text=self._wording.label(dialog.message))
            if self._agreed and {*NUMBER.findall(says)} <= {*NUMBER.findall(self._agreed)}:
                return ""  # it only asks again, and names no fee or count that is new
            return f"{says}{'.' * says[-1].isalnum()} {self._phrase('shall_go_on')}"

        with suppress(Error):
            if dialog.type == "beforeunload":
                await dialog.accept()
            elif dialog.type != "confirm" or not await self._permitted("confirm", question, dialog.accept):
                await dialog.dismiss()

    @property
    def _agreed(self) -> str:
        return self._acting.agreed if self._acting else ""

    async def _permitted(self, name: str, ask: Callable[[], str], job: Callable[[], Awaitable[None]]) -> bool:
        """Run `job` if the caller agrees, and return whether it ran.

        `ask` makes the question, which is empty if the consent that the action has is enough.
        """
        if not (acting := self._acting):
            return False
        async with self._asking:
            if acting.stopped_by or acting is not self._acting:
                return False
            try:
                question = ask()
            except Unsayable as cause:
                acting.stopped_by = self._guardrail.refuse_unsayable(cause)
                return False
            if question in acting.agreed:
                await job()
                return True
            if acting.asked >= MOST_QUESTIONS:
                return False
            acting.asked += 1
            try:
                await self._guardrail.perform(name, acting.step, job, question)
            except Exception as error:
                acting.stopped_by = error
                return False
            finally:
                self._active_at = time.monotonic()
            acting.agreed += f" {question}"
            return True

    def _ended(self, request: Request) -> None:
        self._open.discard(request)
        self._active_at = time.monotonic()

    def _about_sending(self, url: str, body: bytes, content_type: str = "") -> str:
        """Return the question for a request, or "" if the agreed one said all of its values."""
        hide = self._wording.hidden
        fields = [*fields_of_query(hide(url)), *fields_of_body(body, content_type, hide)]
        if self._agreed and not exceeds_consent(self._agreed, url) and not self._tracker.untold(fields):
            return ""
        page_sends = self._phrase("page_sends", address=self._tracker.address(url))
        data = self._tracker.sentence(self._tracker.untold(fields) if self._agreed else fields)
        return " ".join(filter(None, [page_sends, data, self._phrase("shall_go_on")]))

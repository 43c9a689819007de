"""A browser context as a surface."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag, urljoin, urlsplit

import numpy as np
from playwright.async_api import Browser, BrowserContext, Error, Page

from voice_server.computer.actions import ResolvedAction
from voice_server.computer.browsing import page_actions
from voice_server.computer.browsing.fields import FieldTracker
from voice_server.computer.browsing.outline import Outline
from voice_server.computer.browsing.questions import question_for
from voice_server.computer.browsing.request_guard import LOAD_SECONDS, RequestGuard
from voice_server.computer.browsing.site import Site
from voice_server.computer.guardrail import ActionGuardrail, QuestionWording
from voice_server.computer.screen import SIZE, Broken, Refused, Screen
from voice_server.computer.watching import SAMPLE_SECONDS, Watcher
from voice_server.tools.threads import in_thread

SCRIPT = Path(__file__).with_name("in_page.js")
LOOK_SECONDS, ACTION_SECONDS = 10, 10
MOST_ELEMENTS, MOST_PAGES, MOST_BREAKDOWNS = 4000, 5, 2
SUBMITTING = """[...document.querySelectorAll("form :is(button, input)")]
    .filter(each => each.type == "submit")
    .map(each => each.ariaLabel || each.textContent.trim() || each.value)"""
CUT = f"Only the first {MOST_ELEMENTS} elements of this page can be used."


class Tab:
    """The `Surface` of a browser context's newest page. Each look and action has a deadline."""

    def __init__(
        self, context: BrowserContext, site: Site, guardrail: ActionGuardrail, watcher: Watcher
    ) -> None:
        self._context, self._site, self._watcher = context, site, watcher
        self._tracker = FieldTracker(QuestionWording(guardrail.driver.language, site.secret_store))
        self._request_guard = RequestGuard(site, guardrail, watcher, self._tracker)
        self._linked = {site.start_url}  # addresses that the site gave, and no model made up
        self._breakdowns = 0
        self._trouble = ""
        self.frame = b""

    @property
    def _page(self) -> Page:
        if not self._context.pages:
            raise Broken("The browser has closed.")
        return self._context.pages[-1]

    async def start(self) -> None:
        """Install the request guard and the page script, and open the site's start."""
        context, watching = self._context, self._watcher.watching
        context.set_default_timeout(1000 * ACTION_SECONDS)
        context.set_default_navigation_timeout(1000 * LOAD_SECONDS)
        await self._request_guard.attach(context)
        await context.expose_function("voiceServerReport", self._reported)
        await context.add_init_script(
            f"({SCRIPT.read_text().partition('export default')[2]})({watching.notices:d}, {watching.sound:d})"
        )
        context.on("page", self._adopt)
        await context.new_page()
        try:
            await self._page.goto(self._site.start_url, wait_until="commit")
        except Error:
            self._trouble = "The site did not load."
        await self._request_guard.settle()

    async def look(self, *, picture: bool = False) -> Screen:
        if trouble := self._trouble:
            self._trouble = ""
            return Screen(trouble=trouble)
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                for _ in range(3):  # it may navigate under us
                    with suppress(Error):
                        return await self._look(picture)
                    await asyncio.sleep(SAMPLE_SECONDS)
        await self._replace_page()
        return Screen(trouble="The page crashed or hung, and was closed.")

    async def visible_text(self) -> list[str]:
        with suppress(Error, TimeoutError, Broken):
            async with asyncio.timeout(2):
                return str(await self._page.evaluate("document.body.innerText.slice(0, 20000)")).splitlines()
        return []

    async def question_for(self, action: ResolvedAction) -> str:
        if action.action.do == "navigate" and action.action.text != "back":
            address = self._address(action.action.text)
            made_up = urldefrag(address).url not in self._linked
            return question_for(action, {"address": address, "madeUp": made_up}, self._tracker, self._site)
        try:
            async with asyncio.timeout(ACTION_SECONDS):
                return question_for(
                    action, await page_actions.inspect(self._page, action), self._tracker, self._site
                )
        except (Error, TimeoutError):
            raise Refused("The page does not answer.") from None

    async def do(self, action: ResolvedAction, agreed: str) -> None:
        given, page = action.action, self._page
        text = self._site.secret_store.value_of(given.secret) if given.secret else given.text
        if given.do == "navigate" and text != "back":
            text = self._address(text)
        follows = given.do in ("navigate", "wait", "scroll") and not agreed
        with self._request_guard.during(action.step, agreed, touches=not follows):
            try:
                await self._request_guard.within(LOAD_SECONDS + 1, page_actions.perform(page, action, text))
            except (Error, TimeoutError) as error:
                cause = (
                    self._site.secret_store.hide(str(error)).partition("\n")[0][:200]
                    or "The page does not answer."
                )
                raise Refused(f"It did not work. {cause}") from None
            finally:
                await self._request_guard.settle()

    async def _look(self, picture: bool) -> Screen:
        page, secret_store = self._page, self._site.secret_store
        if page.url.startswith(("chrome-error:", "about:")) and len(self._context.pages) > 1:
            await page.close()
            page = self._page
        if page.url.startswith("chrome-error:"):
            return Screen(trouble="The page did not load, or is not on an allowed host.")
        cut = [
            await frame.evaluate(f"globalThis.voiceServerTrim?.({MOST_ELEMENTS})")
            for frame in page.frames[:20]
        ]
        tree = await page.aria_snapshot_json(mode="ai", boxes=picture, timeout=1000 * LOOK_SECONDS)
        submitting = await page.evaluate(SUBMITTING)
        items = await in_thread(lambda: Outline(tree, page.url, secret_store.hide, submitting).items)
        self._linked |= {urldefrag(url).url for url in (page.url, *(item.url for item in items))}
        jpeg = b""
        if picture:
            shown = [
                frame.get_by_text(value)
                for frame in page.frames
                for value in map(secret_store.value_of, secret_store.names)
            ]
            jpeg = await page.screenshot(type="jpeg", quality=80, mask=shown)
        return Screen(
            secret_store.hide(page.url), secret_store.hide(await page.title()), items, jpeg, CUT * any(cut)
        )

    def _address(self, given: str) -> str:
        """Resolve an address against the page, or raise `Refused` if it is not allowed."""
        with suppress(ValueError):
            here = self._page.url if self._page.url.startswith("http") else self._site.start_url
            if (
                self._site.allowlist.admits(url := urljoin(here, given.strip()))
                and not urlsplit(url).username
            ):
                return url
        raise Refused("That address is not on an allowed host.")

    async def _replace_page(self) -> None:
        self._breakdowns += 1
        if self._breakdowns > MOST_BREAKDOWNS:
            raise Broken("The site keeps crashing or hanging.")
        try:
            async with asyncio.timeout(LOOK_SECONDS):
                await asyncio.gather(*(page.close() for page in self._context.pages))
                await self._context.new_page()
        except (Error, TimeoutError):
            raise Broken("The browser crashed.") from None

    async def _adopt(self, page: Page) -> None:
        """Follow the frames and downloads of a new page, or close it if there are too many."""

        async def keep(shot: dict[str, Any]) -> None:
            if page in self._context.pages[-1:]:
                self.frame = base64.b64decode(shot["data"])
            await asyncio.sleep(SAMPLE_SECONDS)  # Chromium sends few frames ahead, and none of a still page
            with suppress(Error):
                await session.send("Page.screencastFrameAck", {"sessionId": shot["sessionId"]})

        page.on("download", self._request_guard.download)
        with suppress(Error):
            if len(self._context.pages) > MOST_PAGES:
                return await page.close()
            (session := await self._context.new_cdp_session(page)).on("Page.screencastFrame", keep)
            await session.send("Page.startScreencast", {"format": "jpeg", "quality": 60, "maxWidth": 960})
        return None

    def _reported(self, kind: object, data: object) -> None:
        """Pass a report from the page to the watcher. Any script may call this, so trust nothing in it."""
        watching = self._watcher.watching
        if kind == "shown" and watching.notices:
            self._watcher.note("shown", str(data)[:2000])
        elif kind == "sound" and watching.sound:
            with suppress(ValueError):
                self._watcher.hear(
                    np.frombuffer(base64.b64decode(str(data)[:50_000]), "<i2") / np.float32(32768)
                )


@asynccontextmanager
async def opened(
    browser: Browser, site: Site, guardrail: ActionGuardrail, watcher: Watcher
) -> AsyncIterator[Tab]:
    """Yield a tab on the site's start, in a browser context of its own."""
    context = await browser.new_context(
        viewport={"width": SIZE[0], "height": SIZE[1]},
        service_workers="block",
        accept_downloads=bool(site.downloads),
    )
    try:
        await (tab := Tab(context, site, guardrail, watcher)).start()
        yield tab
    finally:
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                # Closing would send what the page keeps for its leaving, with nobody left to hold it.
                await context.set_offline(True)
                await context.close()

"""A browser context as a surface: its newest page, looked at and acted on within deadlines."""

import asyncio
import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag, urljoin, urlsplit

import numpy as np
from playwright.async_api import Browser, BrowserContext, Error, Page

from voice_server.computer.actions import Aimed
from voice_server.computer.browsing import gestures
from voice_server.computer.browsing.fence import Fence
from voice_server.computer.browsing.outline import Outline
from voice_server.computer.browsing.questions import question_for
from voice_server.computer.browsing.sending import Sending
from voice_server.computer.browsing.traffic import LOAD_SECONDS, Traffic
from voice_server.computer.reading_out import Reader
from voice_server.computer.screen import SIZE, Broken, Refused, Screen
from voice_server.computer.vault import Vault
from voice_server.computer.warden import Warden
from voice_server.computer.watching import SAMPLE_SECONDS, Watcher
from voice_server.tools.threads import in_thread

SCRIPT = Path(__file__).with_name("in_page.js")
LOOK_SECONDS, ACTION_SECONDS = 10, 10
MOST_ELEMENTS, MOST_PAGES, MOST_BREAKDOWNS = 4000, 5, 2
SUBMITTING = """[...document.querySelectorAll("form :is(button, input)")]
    .filter(each => each.type == "submit")
    .map(each => each.ariaLabel || each.textContent.trim() || each.value)"""
CUT = f"Only the first {MOST_ELEMENTS} elements of this page can be used."


@dataclass(frozen=True)
class Site:
    start_url: str
    fence: Fence
    harmless: Sequence[str]
    downloads: Path | None
    vault: Vault

    def is_harmless(self, url: str) -> bool:
        return any(fnmatchcase(urlsplit(url).path, pattern) for pattern in self.harmless)


class Tab:
    def __init__(self, context: BrowserContext, site: Site, warden: Warden, watcher: Watcher) -> None:
        self._context, self._site, self._watcher = context, site, watcher
        self._sending = Sending(Reader(warden.driver.language, site.vault))
        self._traffic = Traffic(site, warden, watcher, self._sending)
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
        context, watching = self._context, self._watcher.watching
        context.set_default_timeout(1000 * ACTION_SECONDS)
        context.set_default_navigation_timeout(1000 * LOAD_SECONDS)
        await self._traffic.attach(context)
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
        await self._traffic.settle()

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

    async def question_for(self, action: Aimed) -> str:
        if action.action.do == "navigate" and action.action.text != "back":
            address = self._address(action.action.text)
            made_up = urldefrag(address).url not in self._linked
            return question_for(action, {"address": address, "madeUp": made_up}, self._sending, self._site)
        try:
            async with asyncio.timeout(ACTION_SECONDS):
                return question_for(
                    action, await gestures.inspect(self._page, action), self._sending, self._site
                )
        except (Error, TimeoutError):
            raise Refused("The page does not answer.") from None

    async def do(self, action: Aimed, agreed: str) -> None:
        given, page = action.action, self._page
        text = self._site.vault.value_of(given.secret) if given.secret else given.text
        if given.do == "navigate" and text != "back":
            text = self._address(text)
        follows = given.do in ("navigate", "wait", "scroll") and not agreed
        with self._traffic.during(action.step, agreed, touches=not follows):
            try:
                await self._traffic.within(LOAD_SECONDS + 1, gestures.make(page, action, text))
            except (Error, TimeoutError) as error:
                cause = (
                    self._site.vault.hide(str(error)).partition("\n")[0][:200] or "The page does not answer."
                )
                raise Refused(f"It did not work. {cause}") from None
            finally:
                await self._traffic.settle()

    async def _look(self, picture: bool) -> Screen:
        page, vault = self._page, self._site.vault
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
        items = await in_thread(lambda: Outline(tree, page.url, vault.hide, submitting).items)
        self._linked |= {urldefrag(url).url for url in (page.url, *(item.url for item in items))}
        jpeg = b""
        if picture:
            shown = [
                frame.get_by_text(value)
                for frame in page.frames
                for value in map(vault.value_of, vault.names)
            ]
            jpeg = await page.screenshot(type="jpeg", quality=80, mask=shown)
        return Screen(vault.hide(page.url), vault.hide(await page.title()), items, jpeg, CUT * any(cut))

    def _address(self, given: str) -> str:
        with suppress(ValueError):
            here = self._page.url if self._page.url.startswith("http") else self._site.start_url
            if self._site.fence.admits(url := urljoin(here, given.strip())) and not urlsplit(url).username:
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
        async def keep(shot: dict[str, Any]) -> None:
            if page in self._context.pages[-1:]:
                self.frame = base64.b64decode(shot["data"])
            await asyncio.sleep(SAMPLE_SECONDS)  # Chromium sends few frames ahead, and none of a still page
            with suppress(Error):
                await session.send("Page.screencastFrameAck", {"sessionId": shot["sessionId"]})

        page.on("download", self._traffic.download)
        with suppress(Error):
            if len(self._context.pages) > MOST_PAGES:
                return await page.close()
            (session := await self._context.new_cdp_session(page)).on("Page.screencastFrame", keep)
            await session.send("Page.startScreencast", {"format": "jpeg", "quality": 60, "maxWidth": 960})
        return None

    def _reported(self, kind: object, data: object) -> None:
        """Any script on the page may call this."""
        watching = self._watcher.watching
        if kind == "shown" and watching.notices:
            self._watcher.note("shown", str(data)[:2000])
        elif kind == "sound" and watching.sound:
            with suppress(ValueError):
                self._watcher.hear(
                    np.frombuffer(base64.b64decode(str(data)[:50_000]), "<i2") / np.float32(32768)
                )


@asynccontextmanager
async def opened(browser: Browser, site: Site, warden: Warden, watcher: Watcher) -> AsyncIterator[Tab]:
    context = await browser.new_context(
        viewport={"width": SIZE[0], "height": SIZE[1]},
        service_workers="block",
        accept_downloads=bool(site.downloads),
    )
    try:
        await (tab := Tab(context, site, warden, watcher)).start()
        yield tab
    finally:
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                # Closing would send what the page keeps for its leaving, with nobody left to hold it.
                await context.set_offline(True)
                await context.close()

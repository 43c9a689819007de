"""Inspects elements and performs actions through Playwright."""

import asyncio
from contextlib import suppress
from typing import Any

from playwright.async_api import Error, Locator, Page

from voice_server.computer.actions import DIRECTIONS, ResolvedAction
from voice_server.computer.screen import Item, Point, Refused

SCROLL_PIXELS = 600
MASK = "field => field.style.setProperty('-webkit-text-security', 'disc', 'important')"
DATE_FORMS = {"date": "%Y-%m-%d", "time": "%H:%M", "datetime-local": "%Y-%m-%dT%H:%M"}


async def inspect(page: Page, action: ResolvedAction) -> dict[str, Any]:
    """Return what `in_page.js` reports of the element that the action would reach."""
    if action.action.do not in ("click", "keys", "type"):
        return {}
    if isinstance(action.on, Item):
        facts = await _locator(page, action.on).evaluate("element => voiceServerInspect(element)")
    else:
        facts = await page.evaluate(
            "point => globalThis.voiceServerInspect?.(point)", action.on and [*action.on]
        )
    return facts if isinstance(facts, dict) else {}


async def perform(page: Page, action: ResolvedAction, text: str) -> None:
    """Perform the action. `text` is its text with any secret or relative address resolved."""
    on, mouse = action.on, page.mouse
    element = _locator(page, on) if isinstance(on, Item) else None
    match action.action.do:
        case "click" if element:
            # First a trial: a click that waited for its element could land after it was given up on.
            await element.click(trial=True)
            await element.click(force=True, timeout=0)
        case "click":
            await mouse.click(*await _middle(page, on))
        case "type":
            if isinstance(on, tuple):
                await mouse.click(*on)
            if action.action.secret:
                await (element or page.locator(":focus")).evaluate(MASK)
            await (element.fill(await _fitted(element, text)) if element else page.keyboard.type(text))
        case "select" if element:
            await element.select_option(label=text)
        case "keys":
            if element:
                await element.focus()
            for chord in text.split():
                if await (focused := page.locator(":focus")).count():  # only this waits for a navigation
                    await focused.last.press(chord, timeout=0)
                else:
                    await page.keyboard.press(chord)
        case "scroll":
            if on:
                await mouse.move(*await _middle(page, on))
            await mouse.wheel(*(SCROLL_PIXELS * way for way in DIRECTIONS[text or "down"]))
        case "drag":
            await mouse.move(*await _middle(page, on))
            await mouse.down()
            await mouse.move(*await _middle(page, action.to), steps=8)
            await mouse.up()
        case "navigate":
            await (
                page.go_back(wait_until="commit") if text == "back" else page.goto(text, wait_until="commit")
            )
        case "wait":
            await asyncio.sleep(action.seconds)
    with suppress(Error):  # on a busy machine, the page may not even have begun to react
        await page.evaluate("new Promise(resolve => setTimeout(resolve, 50))")


def _locator(page: Page, item: Item) -> Locator:
    return page.locator(f"aria-ref={item.ref}")


async def _middle(page: Page, place: Item | Point | None) -> Point:
    if isinstance(place, tuple):
        return place
    if place:
        await _locator(page, place).scroll_into_view_if_needed()
        if box := await _locator(page, place).bounding_box():
            return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    raise Refused("It is not on the screen.")


async def _fitted(field: Locator, text: str) -> str:
    """Convert the text to a date or time field's one format, since the model cannot see the field's type."""
    if not (form := DATE_FORMS.get(await field.get_attribute("type") or "")):
        return text
    import dateparser

    moment = await asyncio.to_thread(dateparser.parse, text, settings={"PREFER_DATES_FROM": "future"})
    return moment.strftime(form) if moment else text

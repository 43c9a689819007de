"""Each page's Python is run, top to bottom. The agent that it leaves then takes a call."""

import asyncio
import re
import runpy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import pytest
from fastapi import Depends
from programs import needs

import voice_server
from voice_server import Agent, CallInfo, computer, details, testing

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
IMPORTED_EARLIER = {
    name: getattr(package, name)
    for package in (voice_server, computer, details, testing)
    for name in package.__all__
} | {
    "Annotated": Annotated,
    "Depends": Depends,
    "dataclass": dataclass,
    "partial": partial,
    "replace": replace,
}
THE_READERS_OWN = {
    "SHOPS": {"100": Agent("You sell bikes.")},
    "greeting_for": lambda caller: "Hello.",
    "User": object,
    "current_user": lambda: None,
}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    needs(*["chromium", "Xvfb", "xdotool", "xedit", "bwrap"] * (page == "computer.md"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHOP_DATABASE", str(tmp_path / "shop.db"))
    for folder in ("notes", "handbook"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "hours.md").write_text("We open at nine.")
    names = IMPORTED_EARLIER | THE_READERS_OWN | {"__name__": __name__}
    if page == "testing.md":
        names["agent"] = runpy.run_path(str(ROOT / "examples/shop.py"))["agent"]
    for block in PAGES[page]:
        own = block.replace("Agent(...,", 'Agent("",').replace('"mine"', '"piper"')
        exec(compile(own, page, "exec"), names)
    monkeypatch.undo()
    for test in [value for name, value in names.items() if name.startswith("test_")]:
        test()

    async def call(agent):
        info = CallInfo(to_number="100", metadata={"name": "Ada"})
        async with testing.simulate(agent, call=info) as caller:
            await asyncio.sleep(5)
            assert await caller.ask("Good morning.", typed=True) and not caller.events("error")

    if agent := names.get("agent"):
        monkeypatch.chdir(tmp_path)
        with_files = "documents=" in "".join(PAGES[page])  # their indexer is a process, on the real clock
        (asyncio.run if with_files else testing.run)(call(agent))


def test_links_between_the_pages_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings}
            broken += [(page.name, path, anchor)] * (not target.exists() or anchor not in {"", *anchors})
    assert broken == []

"""Flattens Playwright's accessibility tree into a list of lines and controls."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from voice_server.computer.screen import TICKED, TYPED_INTO, Item

Node = dict[str, Any] | str
CONTROLS = {*TYPED_INTO, *TICKED, "link", "button", "listbox", "tab", "option", "treeitem", "menuitem"}
INLINE = {
    "text",
    "link",
    "strong",
    "emphasis",
    "code",
    "time",
    "mark",
    "superscript",
    "subscript",
    "insertion",
}
GROUPS = {"row", "listitem", "article", "generic", "paragraph", "group", "cell"}
STATES = ("checked", "disabled", "expanded", "required", "invalid", "selected", "pressed")
LONGEST_LINE, LONGEST_CONTEXT, LONGEST_TEXT, MOST_ITEMS = 300, 160, 20_000, 3000


class Outline:
    """A page's `items`, read from its accessibility tree. Making one blocks.

    `hide` is applied to all text before any is cut. `submitting` names the forms' submit buttons.
    """

    def __init__(self, tree: list[Node], url: str, hide: Callable[[str], str], submitting: list[str]) -> None:
        self.items: list[Item] = []
        self._page, self._hide = url, hide
        self._heading = self._whole_heading = ""
        self._submitting = submitting
        self._columns: list[str] = []
        self._texts: dict[int, str] = {}
        with suppress(RecursionError):
            self._read_all(tree, url, "")
        labels = {item.name for item in self.items if item.is_field}
        self.items = [item for item in self.items if item.role != "text" or item.name not in labels][
            :MOST_ITEMS
        ]

    def _read_all(self, nodes: list[Node], base: str, around: str) -> None:
        run: list[Node] = []
        for node in nodes:
            role = "text" if isinstance(node, str) else node["role"]
            if role in INLINE or role == "term":
                run.append(node)
            elif role == "definition":
                self._read_run([*run, ":", node] if run else [node], base, around)
                run = []
            elif isinstance(node, dict):
                self._read_run(run, base, around)
                self._read(node, base, around)
                run = []
        self._read_run(run, base, around)

    def _read_run(self, run: list[Node], base: str, around: str) -> None:
        """Add text and links that flow as one line."""
        line = " ".join(map(self._text_of, run)).replace(" :", ":")
        only_links = all(isinstance(node, dict) and node["role"] == "link" for node in run)
        if not only_links:
            self._add_line(line)
        for node in run:
            self._add_controls(node, base, around if only_links else line)

    def _read(self, node: dict[str, Any], base: str, around: str) -> None:
        role, text, children = node["role"], self._text_of(node), _children(node)
        if role in CONTROLS or (node.get("cursor") == "pointer" and not any(map(_has_control, children))):
            self._add_control(node, base, around)
        elif role == "heading":
            self._heading, self._whole_heading = text[:LONGEST_CONTEXT], text
            self.items.append(Item("heading", self._heading))
            self._add_controls(node, base, "")
        elif role == "row":
            self._read_row(node, base)
        elif (
            role == "group"
            and len(children) == 1
            and isinstance(summary := children[0], dict)
            and "name" in summary
        ):
            self._add_control(summary, base, "")  # a closed <details>
        elif children:
            if role == "table":
                self._columns = []
            if role in GROUPS and len(text) <= LONGEST_CONTEXT and self._is_one_thing(node):
                around = text
            legend = self._hide(node.get("name", "")) if role == "group" else ""
            self._read_all(children, node.get("baseURI", base), legend or around)
        else:
            self._add_line(text)

    def _read_row(self, row: dict[str, Any], base: str) -> None:
        cells = [cell for cell in _children(row) if isinstance(cell, dict)]
        texts = [self._text_of(cell) for cell in cells]
        if sum(map(len, texts)) > 2 * LONGEST_LINE:  # a table used for layout
            self._read_all(_children(row), base, "")
            return
        if cells and all(cell["role"] == "columnheader" for cell in cells):
            self._columns, line = texts, ""
        else:
            names = self._columns if len(self._columns) == len(cells) else [""] * len(cells)
            line = ", ".join(
                f"{name}: {text}" if name else text for name, text in zip(names, texts, strict=True) if text
            )
            self._add_line(line)
        self._add_controls(row, base, line)

    def _is_one_thing(self, node: dict[str, Any]) -> bool:
        """Return whether the node is one card or row, rather than a menu or a list of them."""
        controls = list(_controls_in(node))
        return len(controls) <= 2 and " ".join(map(self._text_of, controls)) != self._text_of(node)

    def _add_line(self, text: str) -> None:
        line = ""
        for sentence in re.split(r"(?<=[.!?])\s+(?=[A-Z])", text[:LONGEST_TEXT]):
            if line and len(line) + len(sentence) > LONGEST_LINE // 2:
                self.items.append(Item("text", line[:LONGEST_LINE], self._heading))
                line = ""
            line = f"{line} {sentence}".strip()
        if any(map(str.isalnum, line)):
            self.items.append(Item("text", line[:LONGEST_LINE], self._heading))

    def _add_controls(self, node: Node, base: str, around: str) -> None:
        for control in _controls_in(node):
            self._add_control(control, base, around)

    def _add_control(self, node: dict[str, Any], base: str, around: str) -> None:
        if not node.get("ref"):  # it cannot be clicked
            return
        role, options = node["role"], [each for each in _within(node) if each["role"] == "option"]
        is_field = role in TYPED_INTO or bool(options)
        name = self._hide(
            node.get("name") or node.get("placeholder") or ("" if is_field else self._text_of(node))
        )
        chosen = [each.get("name", "") for each in options if each.get("selected")]
        typed = [child for child in _children(node) if isinstance(child, str)]
        value = self._hide(", ".join(chosen or typed or [node.get("text", "")])) if is_field else ""
        url = ""
        with suppress(ValueError):
            url = urljoin(base, node["url"]) if "url" in node else ""
        if not url.startswith("http") or (
            "#" in url and url.partition("#")[0] == self._page.partition("#")[0]
        ):
            url = ""  # it works like a button
        box = node.get("box")
        context = around if around not in ("", name) and not is_field else self._whole_heading
        self.items.append(
            Item(
                role if role in CONTROLS else "clickable",
                name[:LONGEST_CONTEXT],
                context[:LONGEST_CONTEXT],
                value[:LONGEST_LINE],
                self._hide(url),
                tuple(self._hide(each.get("name", ""))[:LONGEST_CONTEXT] for each in options[:300]),
                (*filter(node.get, STATES), *["submits"] * (role == "button" and name in self._submitting)),
                node["ref"],
                (box["x"], box["y"], box["width"], box["height"]) if box else None,
                name[LONGEST_CONTEXT:],
                context[LONGEST_CONTEXT:],
            )
        )

    def _text_of(self, node: Node) -> str:
        if isinstance(node, str):
            return self._hide(node)
        if id(node) not in self._texts:
            is_field = node["role"] in (*TYPED_INTO, *TICKED)
            inner = (
                ""
                if is_field
                else node.get("text") or " ".join(filter(None, map(self._text_of, _children(node))))
            )
            self._texts[id(node)] = self._hide(inner or ("" if is_field else node.get("name", "")))[
                :LONGEST_TEXT
            ]
        return self._texts[id(node)]


def _children(node: Node) -> list[Node]:
    return [] if isinstance(node, str) else list(node.get("children", ()))


def _within(node: Node) -> Iterator[dict[str, Any]]:
    for child in _children(node):
        if isinstance(child, dict):
            yield child
            yield from _within(child)


def _controls_in(node: Node) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and node["role"] in CONTROLS:
        yield node
    else:
        for child in _children(node):
            yield from _controls_in(child)


def _has_control(node: Node) -> bool:
    return any(_controls_in(node))

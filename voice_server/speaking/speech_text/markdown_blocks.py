"""Removes the markdown that shapes lines: fences, headings, lists, quotes, rules and tables.

Markdown libraries parse whole documents; this has to decide as each character arrives.
"""

import re

_MARKER = re.compile(r"#{1,6}\s|[-*+•]\s|>|\[[ xX]\]\s")
_MARKER_PREFIX = re.compile(r"#{1,6}|[+•]|\d{1,2}|\[(?:[ xX]\]?)?")
_ITEM_NUMBER = re.compile(r"(\d{1,2})[.)](\s?)")
_RULE = re.compile(r"[-*_=|:][-*_=|:\s]*")
_LONGEST_RULE = 40
_SHORTEST_FENCE = 3


class FenceFilter:
    """Drops fenced code, wherever on a line the fence opens."""

    def __init__(self) -> None:
        self._mark = ""
        self._count = 0
        self._open_mark = ""
        self._open_count = 0

    def push(self, char: str) -> str:
        if char == self._mark:
            self._count += 1
            return ""
        text = self.finish() if self._mark else ""
        if char in "`~":
            self._mark, self._count = char, 1
            return text
        return text if self._open_mark else text + char

    def finish(self) -> str:
        mark, count = self._mark, self._count
        self._mark, self._count = "", 0
        if self._open_mark:
            if mark == self._open_mark and count >= self._open_count:
                self._open_mark = ""
            return ""
        if count >= _SHORTEST_FENCE:
            self._open_mark, self._open_count = mark, count
            return "\n"
        return mark * count


class LineMarkerFilter:
    """Drops the markers that open a line, and turns a table row into a list of its cells."""

    def __init__(self) -> None:
        self._head = ""
        self._in_text = False
        self._in_table = False
        self._cell_gap = ""
        self._highest_item = 0

    def push(self, char: str) -> str:
        if char == "\n":
            return self.finish() + char
        if self._in_text:
            return self._push_cell(char) if self._in_table else char
        head = (self._head + char).lstrip()
        if self._is_markup(head):
            return ""
        self._head, self._in_text = "", True
        self._in_table = head.startswith("|")
        return "".join(map(self.push, head.lstrip("| ") if self._in_table else head))

    def finish(self) -> str:
        text = self._head if self._head[:1].isdigit() else ""
        self._head = self._cell_gap = ""
        self._in_text = self._in_table = False
        return text

    def _is_markup(self, head: str) -> bool:
        """Drop `head` if it is a marker, or hold it if it may become one."""
        item = _ITEM_NUMBER.fullmatch(head)
        # A list counts up from one, so "42. That is the answer." keeps its number.
        if item and 0 < int(item[1]) <= self._highest_item + 1:
            if item[2]:
                self._highest_item = max(self._highest_item, int(item[1]))
            self._head = "" if item[2] else head
        elif not head or _MARKER.fullmatch(head):
            self._head = ""
        elif _MARKER_PREFIX.fullmatch(head) or _RULE.fullmatch(head):
            self._head = head[:_LONGEST_RULE]
        else:
            return False
        return True

    def _push_cell(self, char: str) -> str:
        if char == "|":
            self._cell_gap = ", "
            return ""
        if char.isspace():
            self._cell_gap = self._cell_gap or " "
            return ""
        gap, self._cell_gap = self._cell_gap, ""
        return gap + char

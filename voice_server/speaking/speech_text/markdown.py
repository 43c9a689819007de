"""Filters that remove Markdown from a reply as it streams.

Markdown libraries parse whole documents, but these have to decide as each character arrives. A filter's
`push` takes one character and returns the text that is now settled, and its `finish` returns what it holds.
"""

import re
import string

_MARKER = re.compile(r"#{1,6}\s|[-*+•]\s|>|\[[ xX]\]\s")
_MARKER_PREFIX = re.compile(r"#{1,6}|[+•]|\d{1,2}|\[(?:[ xX]\]?)?")
_ITEM_NUMBER = re.compile(r"(\d{1,2})[.)](\s?)")
_RULE = re.compile(r"[-*_=|:][-*_=|:\s]*")
_LONGEST_RULE = 40
_SHORTEST_FENCE = 3

_LONGEST_LABEL = 120
_LONGEST_RUN = 4
_HTML = {f"<{slash}{name}>": "" for name in ("b", "i", "u", "em", "strong", "code") for slash in ("", "/")}
_HTML |= dict.fromkeys(("<br>", "<br/>", "<br />", "<p>", "</p>"), "\n")
_HTML_PREFIXES = {tag[:length] for tag in _HTML for length in range(1, len(tag))}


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


class LinkFilter:
    """Keeps the label of a link or image and drops its target. Other brackets stay."""

    def __init__(self) -> None:
        self._held = ""
        self._previous = " "
        self._target_depth = 0

    def push(self, char: str) -> str:
        previous, self._previous = self._previous, char
        if self._target_depth and char != "\n":
            self._target_depth += (char == "(") - (char == ")")
            return ""
        self._target_depth = 0
        if self._held.endswith("]") and char == "(":
            self._target_depth = 1
            return self.finish().removeprefix("!")[1:-1]
        if self._continues_label(char):
            self._held += char
            return ""
        text = self.finish()
        if char == "[" or (char == "!" and previous.isspace()):
            self._held = char
            return text
        return text + char

    def finish(self) -> str:
        held, self._held = self._held, ""
        return held

    def _continues_label(self, char: str) -> bool:
        if self._held == "!":
            return char == "["
        return 0 < len(self._held) < _LONGEST_LABEL and not self._held.endswith("]") and char not in "[\n"


class EmphasisFilter:
    """Drops emphasis, code marks, escapes and simple HTML tags, but not the marks in "2 * 3" or "a_b"."""

    def __init__(self) -> None:
        self._held = ""
        self._previous = " "
        self._in_code = False

    def push(self, char: str) -> str:
        held = self._held
        if held == "\\" and char in string.punctuation:
            self._held, self._previous = "", char
            return char
        if held.startswith("<"):
            if held + char in _HTML:
                self._held = ""
                return _HTML[held + char]
            if held + char in _HTML_PREFIXES:
                self._held += char
                return ""
        elif held.startswith(char):
            self._held = (held + char)[:_LONGEST_RUN]
            return ""
        text = self._settle(char) if held else ""
        if char == "`":
            self._in_code = not self._in_code
            return text
        if char in "*_~\\<" and not self._in_code:
            self._held = char
            return text
        self._in_code = self._in_code and char != "\n"
        self._previous = char
        return text + char

    def finish(self) -> str:
        return self._settle("\n")

    def _settle(self, following: str) -> str:
        held, self._held = self._held, ""
        if not held or _is_styling(self._previous, held, following):
            return ""
        self._previous = held[-1]
        return held


def _is_styling(previous: str, marks: str, following: str) -> bool:
    if marks[0] == "_":
        return not (previous.isalnum() and following.isalnum())
    if marks[0] == "*":
        spaced = previous == following == " " and len(marks) <= 2
        between_numbers = (previous.isdigit() or previous == ")") and (
            following.isdigit() or following == "("
        )
        between_names = marks == "*" and (previous + following).isalnum() and (previous + following).isascii()
        return not (spaced or between_numbers or between_names)
    return marks.startswith("~~")

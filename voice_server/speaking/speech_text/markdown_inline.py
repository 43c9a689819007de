"""Removes the markdown inside a line: links, emphasis, code marks, escapes and simple HTML tags."""

import string

_LONGEST_LABEL = 120
_LONGEST_RUN = 4
_HTML = {f"<{slash}{name}>": "" for name in ("b", "i", "u", "em", "strong", "code") for slash in ("", "/")}
_HTML |= dict.fromkeys(("<br>", "<br/>", "<br />", "<p>", "</p>"), "\n")
_HTML_PREFIXES = {tag[:length] for tag in _HTML for length in range(1, len(tag))}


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
    """Drops styling marks, but not the "*" of "2 * 3" or the "_" of "user_name"."""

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

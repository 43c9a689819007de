"""Keeps a model's reasoning out of its reply."""

_NAMES = ("think", "thinking", "reasoning")
_TAGS = {f"<{slash}{name}>" for name in _NAMES for slash in ("", "/")}
_TAG_PREFIXES = {tag[:length] for tag in _TAGS for length in range(1, len(tag))}


class ReasoningFilter:
    def __init__(self) -> None:
        self._held = ""
        self._closing_tag = ""

    def push(self, char: str) -> str | None:
        """Return the text now known to be reply, or None if all before it turned out to be reasoning.

        That happens when a chat template puts the opening tag in the prompt, so only the closing one arrives.
        """
        text, self._held = self._held + char, ""
        tag = text.lower()
        if tag in _TAGS:
            return self._take_tag(tag)
        if tag in _TAG_PREFIXES:
            text, self._held = "", text
        elif char == "<":
            text, self._held = text[:-1], char
        return "" if self._closing_tag else text

    def finish(self) -> str:
        """A tag cut short by the end of the stream is dropped; a bare "<" is text."""
        held, self._held = self._held, ""
        return held if held == "<" and not self._closing_tag else ""

    def _take_tag(self, tag: str) -> str | None:
        if self._closing_tag:
            if tag == self._closing_tag:
                self._closing_tag = ""
                return " "
            return ""
        if tag.startswith("</"):
            return None
        self._closing_tag = "</" + tag[1:]
        return ""

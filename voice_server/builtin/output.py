"""Fits long text into a tool's result."""

import codecs
import re

from voice_server.tools.tool import ToolError

EXCERPT_CHARACTERS = 3800  # leaves room for the note within the default result size
LAST_NUMBER = re.compile(r"\d[\d .,/-]{0,39}\Z")


class Output:
    """A command's output, of which only the start and the end are kept."""

    def __init__(self, characters: int) -> None:
        self._most = characters
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._kept = ""
        self.characters = 0

    def add(self, data: bytes) -> None:
        text = self._decoder.decode(data).replace("\0", "\ufffd")
        self.characters += len(text)
        self._kept += text
        if (extra := len(self._kept) - self._most) > 0:
            self._kept = self._kept[: self._most // 2] + self._kept[self._most // 2 + extra :]

    def __str__(self) -> str:
        if self.characters == len(self._kept):
            return self._kept.rstrip()
        half = self._most // 2
        start, end = (
            _without_last_number(self._kept[:half]),
            _without_last_number(self._kept[half:][::-1])[::-1],
        )
        return f"{start}\n[{self.characters - len(start) - len(end)} characters left out]\n{end.rstrip()}"


def excerpt(text: str, offset: int) -> str:
    """Return the part of a text that begins at `offset`, with a note that gives the offset of the rest."""
    if offset < 0 or (offset and offset >= len(text)):
        raise ToolError(f"offset is outside the text, which has {len(text)} characters.")
    end = offset + EXCERPT_CHARACTERS
    if end >= len(text):
        return text[offset:] or "(empty)"
    end = text.rfind("\n", end - EXCERPT_CHARACTERS // 4, end) + 1 or offset + len(
        _without_last_number(text[offset:end])
    )
    return f"{text[offset:end]}\n[{len(text) - end} more characters. Use offset={end} to go on.]"


def _without_last_number(text: str) -> str:
    """Drop a number that a cut may have gone through. Only a whole PIN or card number can be masked."""
    return LAST_NUMBER.sub("", text)

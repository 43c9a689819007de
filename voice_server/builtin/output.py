"""Keeps the start and the end of a command's output, however much there is."""

import codecs


class Output:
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
        if not (missing := self.characters - len(self._kept)):
            return self._kept.rstrip()
        half = self._most // 2
        return f"{self._kept[:half]}\n[{missing} characters left out]\n{self._kept[half:].rstrip()}"

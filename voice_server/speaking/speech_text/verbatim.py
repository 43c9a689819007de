"""Stands in for the segmenter when a reply is read and not heard: its text is kept as it was written."""

from .clause import Clause, Word
from .reasoning import ReasoningFilter


class Verbatim:
    def __init__(self) -> None:
        self._reasoning = ReasoningFilter()

    def feed(self, text: str) -> list[Clause]:
        return _as_clause("".join(self._reasoning.push(char) or "" for char in text))

    def hurry(self) -> list[Clause]:
        return []

    def finish(self) -> list[Clause]:
        return _as_clause(self._reasoning.finish())


def _as_clause(text: str) -> list[Clause]:
    return [Clause((Word(text, ""),))] if text else []

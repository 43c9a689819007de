"""Runs a reply through the filters, the tokeniser and the clause builder.

Every stage takes one character or token at a time and holds a bounded amount of text. So the result cannot
depend on where the deltas were split, and the cost is linear in the length of the reply.
"""

import re
from typing import Protocol

from .abbreviations import Ending, ending_of
from .clause import Clause
from .clause_builder import ClauseBuilder
from .expressions import ExpressionGrouper
from .markdown_blocks import FenceFilter, LineMarkerFilter
from .markdown_inline import EmphasisFilter, LinkFilter
from .reasoning import ReasoningFilter
from .tokens import Token, Tokeniser

# "www.", the "a." of "a.b@example.com" and the "3p." of "3p.m." are half words.
_UNFINISHED_AT_DOT = re.compile(r"\W*(?:www|\d*[a-z]|\S*(?:://www|@[\w-]+|://[\w-]+))\.")


class _MarkdownFilter(Protocol):
    def push(self, char: str) -> str: ...
    def finish(self) -> str: ...


class Segmenter:
    """Turns the deltas of one reply into clauses.

    With `first_words`, the first clause ends at the first pause or after that many words, so that speech can
    start before the sentence is complete.
    """

    def __init__(self, language: str = "en", first_words: int | None = None) -> None:
        self._language = re.split("[-_]", language.lower())[0]
        self._reasoning = ReasoningFilter()
        self._clauses = ClauseBuilder(self._language, first_words)
        self._start_afresh()

    def feed(self, delta: str) -> list[Clause]:
        """Take more text, and return the clauses that it completes."""
        for char in delta:
            text = self._reasoning.push(char)
            if text is None:
                self._start_afresh()
            else:
                self._push(text)
        return self._clauses.take_released()

    def hurry(self) -> list[Clause]:
        """Release the complete words now. One that may open an expression, like "$5", still waits."""
        if self._partial_token_ends_sentence():
            self._flush_tokens()
        self._clauses.flush()
        return self._clauses.take_released()

    def finish(self) -> list[Clause]:
        """End the reply, and return what is left of it."""
        text = self._reasoning.finish()
        for stage in self._markdown:
            text = "".join(map(stage.push, text)) + stage.finish()
        self._tokenise(text)
        self._flush_tokens()
        self._clauses.flush()
        return self._clauses.take_released()

    def _start_afresh(self) -> None:
        self._markdown: list[_MarkdownFilter] = [
            FenceFilter(),
            LineMarkerFilter(),
            LinkFilter(),
            EmphasisFilter(),
        ]
        self._tokeniser = Tokeniser()
        self._expressions = ExpressionGrouper()
        self._clauses.drop_pending()

    def _push(self, text: str) -> None:
        for stage in self._markdown:
            text = stage.push(text) if len(text) == 1 else "".join(map(stage.push, text))
        self._tokenise(text)

    def _tokenise(self, text: str) -> None:
        for char in text:
            self._add_tokens(self._tokeniser.push(char))
            if char == "\n":
                self._flush_tokens()
                self._clauses.end_sentence()

    def _add_tokens(self, tokens: list[Token]) -> None:
        for token in tokens:
            for expression in self._expressions.push(token) if self._language == "en" else [token]:
                self._clauses.add(expression)

    def _flush_tokens(self) -> None:
        self._add_tokens(self._tokeniser.cut())
        for expression in self._expressions.flush():
            self._clauses.add(expression)

    def _partial_token_ends_sentence(self) -> bool:
        partial = self._tokeniser.partial
        ending = ending_of(partial, "", self._language)
        return ending in (Ending.FINAL, Ending.UNSURE) and not _UNFINISHED_AT_DOT.fullmatch(partial)

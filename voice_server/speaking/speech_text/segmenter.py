"""Runs a reply through the filters, the tokeniser and the clause builder.

Every stage takes one character or token at a time and holds a bounded amount of text. So the result cannot
depend on where the deltas were split, and the cost is linear in the length of the reply.
"""

import re
from typing import Protocol

from voice_server.engines.thinking import TAG_NAMES
from voice_server.speaking.speech_text.abbreviations import Ending, ending_of
from voice_server.speaking.speech_text.clause import Clause, Word
from voice_server.speaking.speech_text.clause_builder import ClauseBuilder
from voice_server.speaking.speech_text.expressions import ExpressionGrouper
from voice_server.speaking.speech_text.markdown import (
    EmphasisFilter,
    FenceFilter,
    LineMarkerFilter,
    LinkFilter,
)
from voice_server.speaking.speech_text.tokens import Token, Tokeniser

# "www.", the "a." of "a.b@example.com" and the "3p." of "3p.m." are half words.
_UNFINISHED_AT_DOT = re.compile(r"\W*(?:www|\d*[a-z]|\S*(?:://www|@[\w-]+|://[\w-]+))\.")

_REASONING_TAGS = {f"<{slash}{name}>" for name in TAG_NAMES for slash in ("", "/")}
_TAG_PREFIXES = {tag[:length] for tag in _REASONING_TAGS for length in range(1, len(tag))}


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
        self._reasoning = _ReasoningFilter()
        self._clauses = ClauseBuilder(self._language, first_words)
        self._reset()

    @property
    def answer_characters(self) -> int:
        """Those that it has been fed, spoken or not, without reasoning and white space."""
        return self._reasoning.passed

    def feed(self, delta: str) -> list[Clause]:
        """Take more text, and return the clauses that it completes."""
        for char in delta:
            text = self._reasoning.push(char)
            if text is None:
                self._reset()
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

    def _reset(self) -> None:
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


class Verbatim:
    """Replaces `Segmenter` for a reply that is read and not heard. It removes only the reasoning."""

    def __init__(self) -> None:
        self._reasoning = _ReasoningFilter()

    @property
    def answer_characters(self) -> int:
        return self._reasoning.passed

    def feed(self, text: str) -> list[Clause]:
        return _as_clause("".join(self._reasoning.push(char) or "" for char in text))

    def hurry(self) -> list[Clause]:
        return []

    def finish(self) -> list[Clause]:
        return _as_clause(self._reasoning.finish())


def _as_clause(text: str) -> list[Clause]:
    return [Clause((Word(text, ""),))] if text else []


class _ReasoningFilter:
    """Drops a model's reasoning, which it writes between tags such as <think> and </think>."""

    def __init__(self) -> None:
        self._held = ""
        self._closing_tag = ""
        self.passed = 0  # characters, without white space

    def push(self, char: str) -> str | None:
        """Return the text now known to be reply, or None if all before it turned out to be reasoning.

        That happens when a chat template puts the opening tag in the prompt, so only the closing one arrives.
        """
        text, self._held = self._held + char, ""
        tag = text.lower()
        if tag in _REASONING_TAGS:
            return self._take_tag(tag)
        if tag in _TAG_PREFIXES:
            text, self._held = "", text
        elif char == "<":
            text, self._held = text[:-1], char
        if self._closing_tag:
            return ""
        self.passed += len(text.strip())
        return text

    def finish(self) -> str:
        """Return a held "<", which is text. Drop a tag that the end of the stream has cut short."""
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

"""Passes each sentence of a reply through the author's `on_reply`, on its way to the synthesiser."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from voice_server.errors import TimedOut, VoiceServerError
from voice_server.speaking.speech_text import Clause, Segmenter
from voice_server.speaking.speech_text.tokens import STOPS, ends_with

# Returns what to say for a sentence, or the failure, which it has reported.
Check = Callable[[str], Awaitable[str | VoiceServerError]]


class Screen:
    """Gathers clauses into sentences, and has them checked in order.

    Args:
        on_checked: Given the clauses to say for each sentence, and whether they are its own.
    """

    def __init__(
        self, check: Check, language: str, on_checked: Callable[[Sequence[Clause], bool], None]
    ) -> None:
        self._check, self._language, self._on_checked = check, language, on_checked
        self._open: list[Clause] = []
        self._sentences: asyncio.Queue[list[Clause] | None] = asyncio.Queue()
        self._has_passed = self._has_failed = self._gave_up = False
        self.sentences = 0  # that have been completed

    def add(self, clauses: Iterable[Clause]) -> list[Clause]:
        """Take more clauses, and return those that are part of the first sentence."""
        of_first = []
        for clause in clauses:
            if clause.written.startswith("\n"):
                self.end_sentence()
            self._open.append(clause)
            of_first += [clause] * (not self.sentences)
            if ends_with(clause.spoken, STOPS):
                self.end_sentence()
        return of_first

    def end_sentence(self) -> None:
        sentence, self._open = self._open, []
        if sentence:
            self.sentences += 1
            self._sentences.put_nowait(sentence)

    def drop_open_sentence(self) -> None:
        self._open = []

    def close(self) -> None:
        self.end_sentence()
        self._sentences.put_nowait(None)

    async def until_checked(self) -> None:
        await self._sentences.join()

    async def run(self) -> bool:
        """Check sentences until it is closed. Return False if failures have left the caller no answer."""
        while sentence := await self._sentences.get():
            if not self._gave_up:
                await self._pass_on(sentence)
            self._sentences.task_done()
        return not self._gave_up and (self._has_passed or not self._has_failed)

    async def _pass_on(self, sentence: list[Clause]) -> None:
        text = "".join(clause.written for clause in sentence).strip()
        said = await self._check(text)
        if isinstance(said, VoiceServerError):  # after a time-out, each further one would take as long
            self._has_failed, self._gave_up, said = True, isinstance(said, TimedOut), ""
        if not (is_same := said.strip() == text):
            segmenter = Segmenter(self._language)
            sentence = segmenter.feed(f"{said}\n") + segmenter.finish()
        self._on_checked(_spaced(sentence, after_words=self._has_passed), is_same)
        self._has_passed |= bool(sentence)


def _spaced(sentence: list[Clause], *, after_words: bool) -> list[Clause]:
    """Return a sentence with a space before it if it follows another, and else with none."""
    if not sentence:
        return []
    first, *others = sentence[0].words
    written = first.written.lstrip()
    if after_words:
        written = first.written if written != first.written else f" {written}"
    return [Clause((replace(first, written=written), *others)), *sentence[1:]]

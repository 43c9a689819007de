"""Passes each sentence of a reply through the author's `on_reply`, on its way to being heard."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from voice_server.audio.utterance import Utterance
from voice_server.errors import TimedOut, VoiceServerError
from voice_server.jobs import within
from voice_server.speaking.speech_text import Clause, Segmenter, spaced
from voice_server.speaking.speech_text.tokens import STOPS, ends_with
from voice_server.speaking.voicer import PAUSED_STREAM_SECONDS, Voicer
from voice_server.speaking.voicing import Voicing
from voice_server.task_group import TaskGroup

# Returns what to say for a sentence, or the failure, which it has reported.
Check = Callable[[str], Awaitable[str | VoiceServerError]]


class CheckedVoicer:
    """A `Voicer` that gathers clauses into sentences, and has them checked in order once `adopted` is set.

    A check needs a whole sentence, and synthesis only two words. So that it adds no delay, the first sentence
    can be voiced `ahead` of its check. If that changes it, the utterance is replaced, so it must not be
    played before `is_playable` is set.

    Args:
        if_stalled: Called now and then while that sentence is unfinished, to `add` any words there are.
        on_first_check: Called when it has been checked.
    """

    def __init__(
        self,
        new_voicer: Callable[[], Voicer],
        check: Check,
        language: str,
        adopted: asyncio.Event,
        if_stalled: Callable[[], None],
        on_first_check: Callable[[], None],
        *,
        ahead: bool,
    ) -> None:
        self._new_voicer, self._check, self._language, self._adopted = new_voicer, check, language, adopted
        self._if_stalled, self._on_first_check, self._voicer = if_stalled, on_first_check, new_voicer()
        self._open: list[Clause] = []
        self._sentences: asyncio.Queue[list[Clause] | None] = asyncio.Queue()
        self._has_begun, self.is_playable = asyncio.Event(), asyncio.Event()
        self._has_checked = self._has_passed = self._has_failed = self._gave_up = False
        self._unchecked = 0  # sentences
        if not ahead:
            self.is_playable.set()

    @property
    def utterance(self) -> Utterance:
        return self._voicer.utterance

    @property
    def voicing(self) -> Voicing:
        return self._voicer.voicing

    @property
    def has_words_to_say(self) -> bool:
        """Whether a whole sentence has yet to be heard."""
        return bool(self._unchecked) or (self._has_checked and self._voicer.has_words_to_say)

    @property
    def has_sentence(self) -> bool:
        return self._has_begun.is_set()

    def add(self, clauses: Iterable[Clause]) -> None:
        for clause in clauses:
            if clause.written.startswith("\n"):
                self._end_sentence()
            self._open.append(clause)
            if not (self.is_playable.is_set() or self._has_begun.is_set()):
                self._voicer.add([clause])
            if ends_with(clause.spoken, STOPS):
                self._end_sentence()

    def add_first(self, sentence: list[Clause]) -> None:
        """Put a sentence before the first, which is still unfinished."""
        unfinished = self._open
        self.drop_unfinished()
        self.add(sentence)
        self._end_sentence()
        self._open = unfinished

    def close(self) -> None:
        self._end_sentence()
        self._put(None)

    async def catch_up(self) -> None:
        """End the sentence, and return when all have been checked, unless the reply is still a guess."""
        self._end_sentence()
        if self._adopted.is_set():
            await self._sentences.join()

    def drop_unfinished(self) -> bool:
        """Forget a sentence that has no end, and return whether there was any before it."""
        self._open = []
        if not self._has_begun.is_set():
            self._drop_unchecked()
        return self._has_begun.is_set()

    async def run(self) -> bool:
        """Check and voice. Return False if the synthesiser failed, or failed checks have left no answer."""
        async with TaskGroup() as group:
            checking, voicer = group.create_task(self._check_all()), None
            while voicer is not self._voicer:
                is_voiced = await (voicer := self._voicer).run()
            checking.cancel()
        self._drop_unchecked()
        return is_voiced and not self._gave_up and (self._has_passed or not self._has_failed)

    def _end_sentence(self) -> None:
        sentence, self._open = self._open, []
        if sentence:
            self._unchecked += 1
            self._put(sentence)

    def _put(self, sentence: list[Clause] | None) -> None:
        self._sentences.put_nowait(sentence)
        self._has_begun.set()

    def _drop_unchecked(self) -> None:
        if not self.is_playable.is_set() and self.utterance.words:
            self._voicer.stop()
            self._voicer = self._new_voicer()

    async def _check_all(self) -> None:
        await self._adopted.wait()
        # A voicer hurries the words when its audio runs out, which audio that is not played never does.
        while not (self.is_playable.is_set() or await within(PAUSED_STREAM_SECONDS, self._has_begun.wait())):
            self._if_stalled()
        while sentence := await self._sentences.get():
            if not self._gave_up:
                await self._pass_on(sentence)
            self._unchecked -= 1
            self._sentences.task_done()
        self._voicer.close()

    async def _pass_on(self, sentence: list[Clause]) -> None:
        text = "".join(clause.written for clause in sentence).strip()
        said = await self._check(text)
        if not self._has_checked:
            self._has_checked = True
            self._on_first_check()
        if isinstance(said, VoiceServerError):  # after a time-out, each further one would take as long
            self._has_failed, self._gave_up, said = True, isinstance(said, TimedOut), ""
        if is_changed := said.strip() != text:
            self._drop_unchecked()
            segmenter = Segmenter(self._language)
            sentence = segmenter.feed(f"{said}\n") + segmenter.finish()
        if is_changed or self.is_playable.is_set():
            self._voicer.add(spaced(sentence, after_words=self._has_passed))
        self._has_passed |= bool(sentence)
        self.is_playable.set()

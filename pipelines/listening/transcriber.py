"""Keeps the open turn's recognition: partials while the caller talks, and a final at each pause."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.call.call import Call
from voice_server.engines.protocols import Recognition
from voice_server.engines.scheduler import Priority, working
from voice_server.journal.events import Shed, Span, Transcript, TranscriptFailed

from ..slot import Slot
from .judge import Judge

PARTIAL_EVERY = round(1.2 * CALLER_RATE)
PARTIAL_EVERY_OVER_AGENT = round(0.7 * CALLER_RATE)
DRY_PARTIALS = 2  # in a row that add no word, after which the sound is taken for noise or music
DEADLINE_SECONDS = 10  # and as long again as the turn lasted
LAST_WORDS_SECONDS = 5


class Transcriber:
    def __init__(self, call: Call, group: asyncio.TaskGroup, judge: Judge, *, partials: bool) -> None:
        self._call, self._judge, self._partials = call, judge, partials
        self._pass = Slot(group)
        self._recognition: Recognition | None = None
        self._revision = 0
        self._talking = False
        self._stretch: list[Samples] = []  # the newest revision's audio
        self._fed = 0  # how many of its pieces the recogniser has
        self._turn_samples = 0
        self._since_pass = 0
        self._text, self._dry_partials = "", 0
        self._undecided: list[Samples] = []  # what it has been fed, while the call's language is not known
        self._secret = False  # some of the open turn is

    def resume(self, revision: int, run_up: Samples) -> None:
        self._revision, self._stretch, self._fed, self._since_pass = revision, [run_up], 0, 0
        self._talking, self._dry_partials = True, 0

    def pause(self) -> None:
        self._talking = False

    def feed(self, samples: Samples) -> None:
        self._stretch.append(samples)
        self._secret |= self._call.dictation.secret
        self._since_pass += len(samples)
        with suppress(Exception):  # the next pass tries again, and reports it
            self._caught_up()
        every = PARTIAL_EVERY_OVER_AGENT if self._call.playout.speaking else PARTIAL_EVERY
        affordable = self._call.engines.recogniser.cheap_partials or self._call.playout.speaking
        if self._partials and affordable and self._since_pass >= every and not self._pass.busy:
            self._since_pass = 0
            # Over the agent, a partial is what lets the caller in.
            if self._call.engines.scheduler.load.sheds_partials and not self._call.playout.speaking:
                self._call.journal.record(Shed("partial"))
            else:
                self._pass.start(self._partial(self._revision))

    def has_run_dry(self) -> bool:
        """True once each time that sound has gone on for a while without new words."""
        if dry := self._dry_partials >= DRY_PARTIALS:
            self._dry_partials = 0
        return dry

    def transcribe(self, revision: int) -> None:
        self._pass.start(self._final(revision))

    def close_turn(self, revision: int) -> None:
        """Forget the turn up to this revision. Speech that has begun since then opens the next one."""
        self._pass.cancel()
        self._judge.close_turn(more=self._talking or self._revision > revision)
        if self._revision <= revision:
            self._stretch = []
        recognition, self._recognition = self._recognition, None
        self._fed, self._turn_samples, self._text, self._secret = 0, 0, "", False
        self._undecided = []
        if recognition:
            recognition.close()

    def leave(self, earlier: str) -> Callable[[], Coroutine[Any, Any, str]]:
        """For the end of the call. Returns a function that gives the open turn's words, after `earlier`."""
        self._pass.cancel()

        async def last_words() -> str:
            text = self._text
            try:
                if self._recognition:
                    async with asyncio.timeout(LAST_WORDS_SECONDS):
                        words = await self._caught_up().flush()
                    text = words.text if self._judge.intent(words) == "turn" else ""
            except Exception as error:
                self._call.report("recogniser", error)
            finally:
                if self._recognition:
                    self._recognition.close()
            return f"{earlier} {self._shown(text.strip())}".strip()

        return last_words

    def _shown(self, text: str) -> str:
        dictation = self._call.dictation
        return dictation.hide(text) if self._secret else dictation.hide_known(text)

    def _caught_up(self) -> Recognition:
        if not self._recognition:
            language = self._call.tongue.heard
            expected = language.likely_over_agent if self._call.playout.speaking else ()
            recognition = self._call.engines.recogniser.open(
                language.code, expected, self._call.recognition_hint
            )
            for samples in self._undecided:
                recognition.feed(samples)
            self._recognition = recognition
        for samples in self._stretch[self._fed :]:
            self._recognition.feed(samples)
            self._undecided += [samples] * self._call.tongue.undecided
            self._fed += 1
            self._turn_samples += len(samples)
        return self._recognition

    async def _in_the_right_language(self) -> Recognition:
        recognition = self._caught_up()
        if self._undecided and await self._call.tongue.detect(np.concatenate(self._undecided)):
            recognition.close()
            self._recognition = None
        return self._caught_up()

    async def _partial(self, revision: int) -> None:
        try:
            with working(Priority.TURN if self._call.playout.speaking else Priority.AHEAD):
                words = await (await self._in_the_right_language()).partial()
        except Exception as error:
            self._call.report("recogniser", error)
        else:
            self._dry_partials = self._dry_partials + 1 if words.text == self._text else 0
            self._text = words.text
            self._call.journal.record(
                Transcript(revision, self._shown(words.text), False, self._judge.intent(words))
            )

    async def _final(self, revision: int) -> None:
        journal = self._call.journal
        since = journal.now()
        try:
            with working(Priority.TURN) as work:
                async with asyncio.timeout(DEADLINE_SECONDS + self._turn_samples / CALLER_RATE):
                    recognition = await self._in_the_right_language()
                    words, detected = await asyncio.gather(recognition.flush(), self._judge.detect_end())
        except Exception as error:
            self._call.report("recogniser", error)
            journal.record(TranscriptFailed(revision))
        else:
            text = self._text = words.text.strip()
            words = replace(words, text=text)
            intent, doubt = self._judge.intent(words), round(self._judge.doubt(words, detected), 3)
            journal.record(Span("recognition", since, round(work.queued, 4)))
            journal.record(Transcript(revision, self._shown(text), True, intent, doubt))

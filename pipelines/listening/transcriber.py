"""Keeps the open turn's recognition: partials while the caller talks, and a final at each pause."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from voice_server.agent import base_language
from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.call.call import Call
from voice_server.engines.protocols import Recognition
from voice_server.engines.scheduler import Priority, working
from voice_server.journal.events import Span, Transcript, TranscriptFailed

from ..slot import Slot

PARTIAL_EVERY = round(1.2 * CALLER_RATE)
DEADLINE_SECONDS = 10  # and as long again as the turn lasted


class Transcriber:
    def __init__(
        self, call: Call, group: asyncio.TaskGroup, *, partials: bool, doubt: Callable[[str], float]
    ) -> None:
        self._call, self._partials, self._doubt = call, partials, doubt
        self._pass = Slot(group)
        self._recognition: Recognition | None = None
        self._revision = 0
        self._stretch: list[Samples] = []  # the newest revision's audio
        self._fed = 0  # how many of its pieces the recogniser has
        self._turn_samples = 0
        self._since_pass = 0

    def resume(self, revision: int) -> None:
        self._revision, self._stretch, self._fed, self._since_pass = revision, [], 0, 0

    def feed(self, samples: Samples) -> None:
        self._stretch.append(samples)
        self._since_pass += len(samples)
        with suppress(Exception):  # the next pass tries again, and reports it
            self._caught_up()
        if self._partials and self._since_pass >= PARTIAL_EVERY and not self._pass.busy:
            self._pass.start(self._partial(self._revision))

    def transcribe(self, revision: int) -> None:
        self._pass.start(self._final(revision))

    def close_turn(self, revision: int) -> None:
        """Forget the turn up to this revision. Speech that has begun since then opens the next one."""
        self._pass.cancel()
        if self._revision <= revision:
            self._stretch = []
        recognition, self._recognition, self._fed, self._turn_samples = self._recognition, None, 0, 0
        if recognition:
            recognition.close()

    def _caught_up(self) -> Recognition:
        if not self._recognition:
            self._recognition = self._call.engines.recogniser.open(base_language(self._call.agent))
        for samples in self._stretch[self._fed :]:
            self._recognition.feed(samples)
            self._fed += 1
            self._turn_samples += len(samples)
        return self._recognition

    async def _partial(self, revision: int) -> None:
        self._since_pass = 0
        try:
            with working(Priority.AHEAD):
                text = await self._caught_up().partial()
        except Exception as error:
            self._call.report("recogniser", error)
        else:
            self._call.journal.record(Transcript(revision, text, final=False))

    async def _final(self, revision: int) -> None:
        journal = self._call.journal
        since = journal.now()
        try:
            recognition = self._caught_up()
            with working(Priority.TURN) as work:
                async with asyncio.timeout(DEADLINE_SECONDS + self._turn_samples / CALLER_RATE):
                    text = (await recognition.flush()).strip()
        except Exception as error:
            self._call.report("recogniser", error)
            journal.record(TranscriptFailed(revision))
        else:
            journal.record(Span("recognition", since, round(work.queued, 4)))
            journal.record(Transcript(revision, text, final=True, doubt=round(self._doubt(text), 3)))

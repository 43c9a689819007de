"""Voices one reply through a streaming synthesiser, and goes on after a failure where it can."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import aclosing, closing

from voice_server.audio.frames import AGENT_RATE, silence
from voice_server.engines.limits import SLOWEST_SPEECH, SURPLUS_SECONDS, TooMuchAudio, in_seconds
from voice_server.engines.protocols import Speech
from voice_server.engines.retrying import pause_before_retry
from voice_server.engines.streaming_synthesis import SpeechConnection, SpeechStream, StreamingSynthesiser
from voice_server.errors import TimedOut
from voice_server.journal.sink import EventSink
from voice_server.speaking.speech_text import Clause
from voice_server.speaking.voicing import Voicing
from voice_server.speaking.word_marks import WordMarks
from voice_server.task_group import TaskGroup

# Text is written in batches, from when the audio falls to the first of these until it would reach the second.
# That keeps a long reply within Aura's flushes, and an interruption wastes little that has been paid for.
REFILL_SECONDS, FULL_SECONDS = 2.5, 6.5
UNPLAYED_SECONDS = 3.0  # the limit for a reply that has not begun, and may be a guess
POLL_SECONDS = 0.05
MOST_RETRIES = 3  # in one reply, but only one for the same failure at the same word
WORD_GAP = round(0.06 * AGENT_RATE)
RETRY_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.2, 2.0
LONGEST_RETRIED_STALL = 5.0
OWED_SECONDS = 1.0  # less than this may be an error of the estimate
SLOWEST_PACE = 0.1  # of real time, below which a stream only trickles


class StreamedVoicing:
    """Writes clauses to a stream as they come, and adds its audio to an utterance.

    Args:
        paced: Whether text waits until the audio before it is nearly played.
        on_audio: Called after each chunk.
    """

    def __init__(
        self,
        events: EventSink,
        synthesiser: StreamingSynthesiser,
        connection: SpeechConnection,
        voicing: Voicing,
        *,
        paced: bool,
        on_audio: Callable[[], None] | None = None,
    ) -> None:
        self._events, self._synthesiser, self._connection = events, synthesiser, connection
        self._voicing, self._paced, self._on_audio = voicing, paced, on_audio
        self._marks = WordMarks(voicing.utterance.word_ends)
        self._stream: SpeechStream | None = None
        self._deadline: asyncio.Timeout | None = None
        self._has_ended = self._awaits_audio = False
        self._to_log: Exception | None = None  # a failure that is being retried

    @property
    def seconds_ahead(self) -> float:
        """The audio that is waiting to be played, and that which is on its way."""
        return self._voicing.utterance.seconds_ahead + max(self._marks.seconds_owed(self._voicing.length), 0)

    async def run(self, next_clause: Callable[[], Awaitable[Clause | None]]) -> None:
        """Voice clauses until there is None. After an exception, the utterance ends with a whole word."""
        if not (clause := await next_clause()):
            return
        try:
            async with TaskGroup() as group:
                self._marks.add(clause)
                writing = group.create_task(self._write_rest(next_clause))
                error = await self._read_with_retries()
                writing.cancel()
        finally:
            self._log_retried()
        if error:
            raise error

    async def _write_rest(self, next_clause: Callable[[], Awaitable[Clause | None]]) -> None:
        while clause := await next_clause():
            if self._paced:
                await self._until_needed()
            self._write(self._marks.add(clause))
        self._has_ended = True
        if self._stream:
            self._stream.end()
            self._watch()

    async def _until_needed(self) -> None:
        if self.seconds_ahead > (FULL_SECONDS if self._voicing.utterance.position else UNPLAYED_SECONDS):
            while (spare := self.seconds_ahead - REFILL_SECONDS) > 0:
                await asyncio.sleep(min(spare, REFILL_SECONDS / 5) + POLL_SECONDS)

    def _write(self, text: str) -> None:
        if self._stream and text.strip():
            self._stream.write(text)
            self._awaits_audio |= any(map(str.isalnum, text))
            self._watch()

    async def _read_with_retries(self) -> Exception | None:
        """Return the failure that could not be overcome, if any."""
        met: set[tuple[int, str]] = set()
        while True:
            try:
                await self._read()
                return None
            except Exception as error:
                self._go_back()
                pause, failure = self._pause_after(error), (self._marks.sure, str(error))
                if pause is None or failure in met or len(met) == MOST_RETRIES:
                    self._to_log = None
                    return error
                self._to_log = error
                met.add(failure)
            await asyncio.sleep(pause)

    def _go_back(self) -> None:
        (voicing := self._voicing).flush()
        voicing.cut(self._marks.go_back(voicing.length, voicing.utterance.position))
        voicing.add_audio(Speech(silence(WORD_GAP if voicing.length else 0), AGENT_RATE))
        self._marks.restart(voicing.length)

    def _pause_after(self, error: Exception) -> float | None:
        if isinstance(error, TimedOut):
            return 0.0 if self._synthesiser.patience <= LONGEST_RETRIED_STALL else None
        longest = LONGEST_PAUSE_SECONDS + self._voicing.utterance.seconds_ahead
        return pause_before_retry(error, at_most=longest, usual=RETRY_PAUSE_SECONDS)

    async def _read(self) -> None:
        """Write what is unvoiced to a new stream, and read that to its end."""
        try:
            with closing(self._connection.stream()) as self._stream:
                parts = in_seconds(self._stream.read())
                async with asyncio.timeout(None) as self._deadline, aclosing(parts):
                    self._awaits_audio = False
                    self._write(self._marks.unvoiced)
                    if self._has_ended:
                        self._stream.end()
                    self._watch()
                    async for part in parts:
                        if isinstance(part, Speech):
                            self._add(part)
                        else:
                            self._marks.mark(part.characters, part.seconds)
                            self._watch()
        except TimeoutError:
            self._connection.reconnect()
            raise TimedOut(f"It gave no audio for {self._synthesiser.patience:g} s.") from None
        finally:
            self._stream = self._deadline = None
        self._voicing.flush()
        self._marks.finish(self._voicing.length)

    def _add(self, speech: Speech) -> None:
        seconds = len(speech.samples) / speech.rate
        gained = math.inf if self._awaits_audio and seconds else seconds / SLOWEST_PACE
        self._awaits_audio &= not seconds
        self._voicing.add_audio(speech)
        if not self._synthesiser.times_words:
            self._marks.estimate(self._voicing.length)
        if self._voicing.length / AGENT_RATE > SURPLUS_SECONDS + self._marks.letters / SLOWEST_SPEECH:
            raise TooMuchAudio
        self._watch(gained)
        if self._on_audio:
            self._on_audio()

    def _watch(self, gained: float = 0.0) -> None:
        """Keep a deadline while audio is due, and put it off by the seconds that new audio has `gained`.

        None is due while the stream waits for the model's words.
        """
        if not (deadline := self._deadline) or deadline.expired():
            return
        is_owed = self._marks.seconds_owed(self._voicing.length) > OWED_SECONDS
        if not (self._has_ended or self._awaits_audio or is_owed):
            deadline.reschedule(None)
        else:
            latest = asyncio.get_running_loop().time() + self._synthesiser.patience
            deadline.reschedule(min((deadline.when() or math.inf) + gained, latest))

    def _log_retried(self) -> None:
        """Report a failure that the caller has not heard. As "synthesiser", a notice would be said again."""
        if error := self._to_log:
            self._events.report("synthesiser connection", error)

"""Gives the recogniser a turn's audio or a clip, in the call's language and with its hints."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from weakref import proxy

from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.engines.limits import limited_words
from voice_server.engines.protocols import Recognition, Words
from voice_server.engines.scheduler import Priority, working
from voice_server.engines.streaming_recognition import RecognitionStream
from voice_server.errors import EngineError, ProviderError
from voice_server.journal.events import (
    Event,
    HandedOver,
    LanguageDetected,
    TurnDropped,
    TurnEnded,
)
from voice_server.journal.sink import EventSink
from voice_server.languages import language_of
from voice_server.listening.call_stream import CallStream
from voice_server.listening.turn_recognition import OpenedRecognition, StreamedRecognition, TurnRecognition

DEADLINE_SECONDS = 10  # and as long again as the audio lasts
ENOUGH_SECONDS, MOST_SECONDS = 1.5, 8  # of speech, to tell a language by
SURE = 0.7


class CannotTranslate(EngineError):
    """The recogniser was asked for English, and has no such mode."""


class CallRecogniser:
    """One call's use of the recogniser."""

    def __init__(self, events: EventSink, active: ActiveAgent, dictation: Dictation) -> None:
        self._events, self._active, self._dictation = events, active, dictation
        own: CallRecogniser = proxy(self)  # a cycle would keep the call until it is collected
        self._stream = CallStream(
            active, lambda error: own._report_outage(error), lambda s: own._is_in_use(s)
        )
        self._turn: StreamedRecognition | None = None  # the newest
        self._with_clips: list[RecognitionStream] = []
        self._outage: Exception | None = None
        self._refusal = ""  # the last that was reported in this turn

    @property
    def needs_language(self) -> bool:
        return self._active.language.undecided

    def connect(self) -> None:
        """Open the call's stream, if its recogniser has one. `aclose` must follow."""
        self._stream.follow_agent()

    def read(self, event: Event) -> None:
        if isinstance(event, HandedOver) and not self._events.ended:
            self._stream.follow_agent()
        elif isinstance(event, TurnEnded | TurnDropped):
            self._refusal = ""

    async def aclose(self) -> None:
        await self._stream.aclose()

    def hear(self, samples: Samples) -> None:
        """Take the call's next audio, before any turn is fed it."""
        self._stream.feed(samples)

    def open_turn(self, *, over_agent: bool, after: TurnRecognition | None = None) -> TurnRecognition:
        """Begin a turn. `after` is the one that it follows with no pause between them."""
        if not (stream := self._stream.current):
            opening = partial(self._open, over_agent=over_agent)
            in_parts = not getattr(self._active.engines.recogniser, "cheap_partials", True)
            return OpenedRecognition(
                opening, lambda: self.needs_language, self._detect_language, in_parts=in_parts
            )
        self._turn = StreamedRecognition(stream, self._stream.end_of_turn_timeout, self._note_language)
        if isinstance(after, StreamedRecognition) and after.stream is stream:
            self._turn.take_over(after)
        return self._turn

    def report(self, error: Exception) -> None:
        """Report a failure, unless it has been: a provider that is down fails each pass in the same way."""
        if error is self._outage or (isinstance(error, ProviderError) and str(error) == self._refusal):
            return
        self._refusal = str(error)
        self._events.report("recogniser", error)

    async def transcribe(self, clip: Samples, *, into_english: bool = False) -> str:
        """Return the words of a whole clip."""
        deadline = DEADLINE_SECONDS + len(clip) / CALLER_RATE
        if stream := self._stream.current:
            text = await asyncio.wait_for(self._transcribe_in(stream, clip), deadline)
            if not into_english or self._active.language.heard.code == "en":
                return text
        else:
            await self._detect_language(clip)
        code = self._active.language.heard.code
        translates = into_english and code != "en"
        recognition = self._active.engines.recogniser.open_translation(code) if translates else self._open()
        if not recognition:
            raise CannotTranslate("This recogniser cannot translate.")
        with closing(recognition), working(Priority.TURN):
            recognition.feed(clip)
            async with asyncio.timeout(deadline):
                return limited_words(await recognition.flush(), len(clip) / CALLER_RATE).text.strip()

    def _open(self, *, over_agent: bool = False) -> Recognition:
        language, words = self._active.language.heard, ", ".join(self._active.agent.vocabulary)
        hint = f"{language.hint} {words}{'.' * bool(words)} {self._dictation.hint}".strip()
        expected: Sequence[str] = language.likely_over_agent if over_agent else ()
        return self._active.engines.recogniser.open(language.code, expected, hint)

    async def _transcribe_in(self, stream: RecognitionStream, clip: Samples) -> str:
        self._with_clips.append(stream)
        try:
            words = limited_words(await stream.transcribe(clip), len(clip) / CALLER_RATE)
        finally:
            self._with_clips.remove(stream)
            self._stream.close_unused()
        self._note_language(words, len(clip) / CALLER_RATE)
        return words.text.strip()

    async def _detect_language(self, speech: Samples) -> bool:
        """Settle an undecided language if this speech shows it, and return whether that has changed it."""
        active = self._active
        if not self.needs_language or len(speech) < ENOUGH_SECONDS * CALLER_RATE:
            return False
        found = await active.engines.recogniser.identify(speech[-MOST_SECONDS * CALLER_RATE :])
        if not found or found[1] < SURE or not self.needs_language:
            return False
        before = active.language.heard
        self._events.send(LanguageDetected(language_of(found[0]).code))
        return active.language.heard is not before

    def _note_language(self, words: Words, seconds: float) -> None:
        if words.language and self.needs_language and seconds >= ENOUGH_SECONDS:
            self._events.send(LanguageDetected(language_of(words.language).code))

    def _report_outage(self, error: Exception) -> None:
        self._outage = error
        self._events.report("recogniser", error)

    def _is_in_use(self, stream: RecognitionStream) -> bool:
        turn = self._turn
        return stream in self._with_clips or bool(turn and turn.stream is stream and not turn.is_closed)

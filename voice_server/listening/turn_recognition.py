"""The recognition of one turn: by a recogniser that is opened for it, or as a part of the call's stream."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.engines.limits import limited_words
from voice_server.engines.protocols import Recognition, Words
from voice_server.engines.streaming_recognition import RecognitionStream, StreamedTurn

PART_SECONDS, BETWEEN_PARTS_SECONDS = 15, 0.3


class TurnRecognition(Recognition, Protocol):
    """What the passes need of a turn. It is fed only the turn's speech."""

    seconds: float = 0.0  # that it has been fed
    is_streamed: bool = False
    end_of_turn_timeout: float | None = None  # see `StreamingRecogniser`

    async def settle_language(self) -> None:
        return

    async def revised(self) -> Words | None:
        """See `StreamedTurn`."""
        return None


class OpenedRecognition(TurnRecognition):
    """A turn with a `Recognition` of its own. It begins again if it shows the call to be in another language.

    Args:
        detect_language: Returns whether some speech has changed the call's language.
        in_parts: Each pass costs as much as all the audio that it has. So once that is `PART_SECONDS`, the
            words up to the next clear pause are kept, and the rest gets a new `Recognition`.
    """

    def __init__(
        self,
        open_recognition: Callable[[], Recognition],
        needs_language: Callable[[], bool],
        detect_language: Callable[[Samples], Awaitable[bool]],
        *,
        in_parts: bool,
    ) -> None:
        self._open, self._needs_language = open_recognition, needs_language
        self._detect_language = detect_language
        self._recognition: Recognition | None = None
        self._unfed: list[Samples] = []
        self._kept: list[Samples] = []  # what has been fed, while the language is undecided
        self._in_parts, self._part_since = in_parts, 0.0
        self._earlier = ""  # the words of the parts before this one
        self._flushed: tuple[float, str] | None = None  # the seconds and the words of the last flush

    def feed(self, samples: Samples) -> None:
        is_long = self._in_parts and self.seconds - self._part_since >= PART_SECONDS
        follows_pause = len(samples) >= BETWEEN_PARTS_SECONDS * CALLER_RATE  # which comes as its pre-roll
        if is_long and follows_pause and self._flushed and self._flushed[0] == self.seconds:
            self.close()
            self._part_since, self._earlier = self._flushed
            self._kept = []
        self.seconds += len(samples) / CALLER_RATE
        self._unfed.append(samples)
        with suppress(Exception):  # the next pass tries again, and reports it
            self._caught_up()

    async def settle_language(self) -> None:
        self._caught_up()
        if self._kept and await self._detect_language(np.concatenate(self._kept)):
            self.close()
            self._unfed, self._kept = self._kept + self._unfed, []

    async def partial(self) -> Words:
        return self._whole(await self._caught_up().partial())

    async def flush(self) -> Words:
        seconds = self.seconds
        words = self._whole(await self._caught_up().flush())
        self._flushed = seconds, words.text
        return words

    def close(self) -> None:
        recognition, self._recognition = self._recognition, None
        if recognition:
            recognition.close()

    def _whole(self, words: Words) -> Words:
        words = limited_words(words, self.seconds)
        return (
            replace(words, text=f"{self._earlier} {words.text.strip()}".strip()) if self._earlier else words
        )

    def _caught_up(self) -> Recognition:
        if not self._recognition:
            self._recognition = self._open()
        while self._unfed:
            self._recognition.feed(self._unfed[0])
            self._kept += [self._unfed.pop(0)] * self._needs_language()
        return self._recognition


class StreamedRecognition(TurnRecognition):
    """A turn in a stream, which has already been given whatever this is fed.

    Args:
        on_words: Called with the words of each flush, and the seconds of speech that they are from.
    """

    is_streamed = True

    def __init__(
        self,
        stream: RecognitionStream,
        end_of_turn_timeout: float | None,
        on_words: Callable[[Words, float], None],
    ) -> None:
        self.stream, self.end_of_turn_timeout, self._on_words = stream, end_of_turn_timeout, on_words
        self.is_closed = False
        self._turn: StreamedTurn | None = None

    def take_over(self, earlier: "StreamedRecognition") -> None:
        """Begin where a turn of the same stream that is ended in mid-speech leaves off."""
        self._turn, earlier._turn = earlier._turn and earlier._turn.split(), None

    def feed(self, samples: Samples) -> None:
        self.seconds += len(samples) / CALLER_RATE
        self._turn = self._turn or self.stream.open_turn(len(samples))
        self._turn.extend()

    async def partial(self) -> Words:
        return limited_words(await self._turn.partial(), self.seconds) if self._turn else Words("")

    async def flush(self) -> Words:
        words = limited_words(await self._turn.flush(), self.seconds) if self._turn else Words("")
        self._on_words(words, self.seconds)
        return words

    async def revised(self) -> Words | None:
        words = await self._turn.revised() if self._turn else None
        return words and limited_words(words, self.seconds)

    def close(self) -> None:
        turn, self._turn, self.is_closed = self._turn, None, True
        if turn:
            turn.close()

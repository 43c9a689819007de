"""Runs one pass of Whisper over a short window, on either runtime. Everything here blocks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Protocol

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.errors import EngineError

from .guards import has_strayed, is_invented, token_limit, without_loops
from .vocabulary import TIMESTAMP_SECONDS, Vocabulary

FRAMES_PER_SECOND = 100
ONE_WORD_SECONDS = 1.4
SHORTEST_WINDOW_SECONDS, ONE_WORDS_WINDOW_SECONDS = 3, 4  # in shorter ones, it mishears more
LONG_PADDING_SECONDS = 3  # with less, it may miscount a digit or a last word that is repeated
PRIMER_TOKENS = 128
SURE_WHEN_PRIMED = 0.55  # below this, it finds the expected words in coughs and in other words too
PRIMED_REPEATS = 3


@dataclass(frozen=True)
class Decoded:
    """The raw result of one decoding pass."""

    tokens: list[int]  # with timestamps
    mean_log_probability: float
    no_speech: float


class Stop:
    """A way to end a pass early from another thread, once nobody wants its result."""

    def __init__(self) -> None:
        self.on_set: Callable[[], None] = lambda: None

    def set(self) -> None:
        self.on_set()


class Runtime(Protocol):
    """A library that runs Whisper's encoder and decoder."""

    mels: int
    multilingual: bool
    padding_seconds: int  # Whisper's own padding to 30 s costs many times as much

    def encode(self, features: Samples, stop: Stop) -> tuple[Any, Samples | None]:
        """Return what `decode` needs, and the states as (time, depth) if they are in main memory.

        A runtime may heed `stop` by raising, here or in a later step on this audio.
        """

    def decode(
        self, audio: Any, prompt: list[int], limit: int, draft: list[int], enough: Callable[[list[int]], bool]
    ) -> Decoded:
        """Decode greedily.

        A runtime may save time with a `draft` of the result, or by stopping at `enough`.
        """

    def identify(self, audio: Any) -> tuple[str, float]:
        """Return the likeliest language, and its probability."""

    def align(self, audio: Any, task: list[int], tokens: list[int], steps: int) -> list[int]:
        """Return the encoder's step at which each token begins."""


@dataclass(frozen=True)
class Encoded:
    """A window of audio after the encoder."""

    audio: Any
    seconds: float
    has_long_padding: bool
    ending: Samples | None  # the encoder's mean states in the last word, and where padding begins


@dataclass(frozen=True)
class Reading:
    """The transcript of a window, without what Whisper made up."""

    tokens: list[int]  # of text
    confidence: float
    draft: list[int]  # for the next pass over audio that starts the same


class WhisperModel:
    """A runtime and a vocabulary, with the steps that transcribe one window."""

    def __init__(self, name: str, runtime: Runtime, vocabulary: Vocabulary) -> None:
        from faster_whisper.feature_extractor import FeatureExtractor

        self.name, self._runtime, self._vocabulary = name, runtime, vocabulary
        self._features = FeatureExtractor(feature_size=runtime.mels)
        self.text, self.multilingual = vocabulary.text, runtime.multilingual

    def task(self, language: str, job: str) -> list[int]:
        """Return the tokens that tell the decoder the language, and whether to transcribe or translate."""
        if not self.multilingual and language != "en":
            raise EngineError(f"{self.name} knows only English. Choose another recogniser_model.")
        names = (language, job) if self.multilingual else ()
        return [self._vocabulary.special(name) for name in ("startoftranscript", *names)]

    def identify(self, audio: Samples) -> tuple[str, float]:
        return self._runtime.identify(self.encode(audio).audio)

    def primer(self, hint: str) -> list[int]:
        """Return a hint as tokens, which the model takes for the text that came just before."""
        return self._vocabulary.tokens(f" {hint.strip()}")[-PRIMER_TOKENS:] if hint.strip() else []

    def encode(self, audio: Samples, stop: Stop | None = None, *, pad_long: bool = False) -> Encoded:
        features, seconds = self._features(np.pad(audio, (0, 400))), len(audio) / CALLER_RATE
        digital_silence = max(features.max() - 2, -1.5)
        shortest = ONE_WORDS_WINDOW_SECONDS if seconds < ONE_WORD_SECONDS else SHORTEST_WINDOW_SECONDS
        missing = max(self._runtime.padding_seconds, shortest - seconds, LONG_PADDING_SECONDS * pad_long)
        padding = ((0, 0), (0, round(missing * FRAMES_PER_SECOND)))
        features = np.pad(features, padding, constant_values=digital_silence)
        encoded, states = self._runtime.encode(features, stop or Stop())
        end = int(seconds / TIMESTAMP_SECONDS)
        has_long_padding = missing >= LONG_PADDING_SECONDS
        if states is None:
            return Encoded(encoded, seconds, has_long_padding, None)
        last_word, edge = states[max(end - 22, 0) : max(end - 2, 1)], states[max(end - 4, 0) : end + 8]
        return Encoded(encoded, seconds, has_long_padding, np.concatenate([last_word.mean(0), edge.mean(0)]))

    def read(
        self,
        encoded: Encoded,
        task: list[int],
        context: list[int],
        draft: list[int],
        limit: int | None = None,
    ) -> Reading:
        """Transcribe a window in one greedy pass, with no retries. By default its length sets `limit`."""
        words, seconds, limit = self._vocabulary, encoded.seconds, limit or token_limit(encoded.seconds)
        prompt = [words.special("startofprev"), *context, *task] if context else task
        result = self._runtime.decode(
            encoded.audio, prompt, limit, draft, lambda tokens: has_strayed(words.segments(tokens), seconds)
        )
        tokens = without_loops(words.segments(result.tokens), seconds, len(result.tokens) >= limit)
        if is_invented(self.text(tokens), result.no_speech, result.mean_log_probability):
            tokens = []
        return Reading(tokens, math.exp(result.mean_log_probability) * (1 - result.no_speech), result.tokens)

    def reread(self, encoded: Encoded, task: list[int], first: Reading, expected: Sequence[str]) -> Reading:
        """Transcribe a word or two again, primed with the `expected` words.

        A lone word is easily misheard. `first` is kept unless the primed model is sure of an expected word.
        """
        if not first.tokens or len(self.text(first.tokens).split()) > 2:
            return first
        sentences = [self._vocabulary.tokens(f" {word}.") for word in expected]
        # After such a list it says the word over and over, and any second word comes among the first few.
        limit = 1 + PRIMED_REPEATS * max(map(len, sentences))
        draft = first.draft[:1] + PRIMED_REPEATS * first.tokens
        second = self.read(encoded, task, [*chain(*sentences)], draft, limit)
        said = {word.strip(".,!?") for word in self.text(second.tokens).split()}
        if len(said) != 1 or not said <= set(expected) or second.confidence < SURE_WHEN_PRIMED:
            return first
        return replace(first, tokens=self._vocabulary.tokens(f" {said.pop()}."), confidence=second.confidence)

    def token_starts(self, encoded: Encoded, task: list[int], tokens: list[int]) -> list[float]:
        """Return when each token begins, in seconds."""
        steps = self._runtime.align(encoded.audio, task, tokens, int(encoded.seconds / TIMESTAMP_SECONDS))
        return [step * TIMESTAMP_SECONDS for step in steps]

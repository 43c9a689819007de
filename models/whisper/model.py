"""One pass of Whisper over a short window. Everything here blocks."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.errors import EngineError

from .guards import is_invented, token_limit, without_loops

# Whisper's own padding to 30 s costs four times as much; with less than this it makes more mistakes.
PADDING_SECONDS = 3
HOP = 160
ALIGNMENT_STEP_SECONDS = 0.02
CONTEXT_TOKENS = 24


@dataclass(frozen=True)
class Encoded:
    states: Any
    seconds: float


class WhisperModel:
    def __init__(self, name: str, folder: Path, device: str, threads: int) -> None:
        import ctranslate2
        from faster_whisper.feature_extractor import FeatureExtractor
        from tokenizers import Tokenizer

        self.name = name
        if not (folder / "tokenizer.json").exists():
            raise EngineError(f"The Whisper model in {folder} has no tokenizer.json.")
        self._model = ctranslate2.models.Whisper(
            str(folder), device, compute_type="int8", intra_threads=threads
        )
        self._as_storage = ctranslate2.StorageView.from_array
        self._features = FeatureExtractor(feature_size=self._model.n_mels)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._end_of_text = self._token("endoftext")
        self._first_timestamp = self._token("notimestamps") + 1

    def task(self, language: str) -> list[int]:
        if not self._model.is_multilingual:
            return [self._token("startoftranscript")]
        if self._tokenizer.token_to_id(f"<|{language}|>") is None:
            raise EngineError(f"Whisper does not know the language {language!r}.")
        return [self._token(name) for name in ("startoftranscript", language, "transcribe")]

    def encode(self, audio: Samples) -> Encoded:
        features = self._features(np.pad(audio, (0, PADDING_SECONDS * CALLER_RATE)))
        states = self._model.encode(self._as_storage(np.ascontiguousarray(features[None], np.float32)))
        return Encoded(states, len(audio) / CALLER_RATE)

    def decode(self, encoded: Encoded, task: list[int], context: list[int]) -> tuple[list[int], float]:
        """Tokens and their confidence: one greedy pass, capped by the audio's length, with no retries."""
        prompt = [self._token("startofprev"), *context[-CONTEXT_TOKENS:], *task] if context else task
        limit = token_limit(encoded.seconds)
        result = self._model.generate(
            encoded.states,
            [prompt],
            beam_size=1,
            max_length=min(2 * max(limit, len(prompt)), 448),  # CTranslate2 generates at most half of this
            return_scores=True,
            return_no_speech_prob=True,
        )[0]
        tokens = without_loops(self._segments(result.sequences_ids[0]), encoded.seconds, limit)
        invented = is_invented(self.text(tokens), result.no_speech_prob, result.scores[0])
        return [] if invented else tokens, math.exp(result.scores[0]) * (1 - result.no_speech_prob)

    def ending(self, encoded: Encoded) -> Samples | None:
        """The encoder's mean state where the audio gives way to padding."""
        if encoded.states.device != "cpu":
            return None
        end = int(encoded.seconds / ALIGNMENT_STEP_SECONDS)
        mean: Samples = np.asarray(encoded.states)[0, max(end - 4, 0) : end + 20].mean(axis=0)
        return mean

    def token_starts(self, encoded: Encoded, task: list[int], tokens: list[int]) -> list[float]:
        """When each token begins, in seconds."""
        frames = round(encoded.seconds * CALLER_RATE / HOP)
        path = self._model.align(encoded.states, task, [tokens], frames)[0].alignments
        first_step = dict(reversed(path))
        return [first_step.get(index, frames // 2) * ALIGNMENT_STEP_SECONDS for index in range(len(tokens))]

    def text(self, tokens: list[int]) -> str:
        return re.sub(r"\s+", " ", self._tokenizer.decode(tokens))

    def _segments(self, tokens: list[int]) -> list[tuple[float, list[int]]]:
        """Each timestamped run of text, with its start."""
        segments: list[tuple[float, list[int]]] = [(0.0, [])]
        for token in tokens:
            if token >= self._first_timestamp:
                segments.append(((token - self._first_timestamp) * ALIGNMENT_STEP_SECONDS, []))
            elif token < self._end_of_text:
                segments[-1][1].append(token)
        return [segment for segment in segments if segment[1]]

    def _token(self, name: str) -> int:
        return int(self._tokenizer.token_to_id(f"<|{name}|>"))

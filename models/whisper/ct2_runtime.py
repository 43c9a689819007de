"""Whisper on CTranslate2, as faster-whisper runs it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.frames import Samples

from .model import Decoded, Stop


class CTranslate2Runtime:
    """A `Runtime` for a CPU or a GPU. It ignores drafts, and never stops early."""

    padding_seconds = 3  # with less, it more often says a sentence twice

    def __init__(self, folder: Path, device: str, threads: int) -> None:
        import ctranslate2

        self._model = ctranslate2.models.Whisper(
            str(folder), device, compute_type="int8", intra_threads=threads
        )
        self._as_storage = ctranslate2.StorageView.from_array
        self.mels: int = self._model.n_mels
        self.multilingual: bool = self._model.is_multilingual

    def encode(self, features: Samples, stop: Stop) -> tuple[Any, Samples | None]:
        states = self._model.encode(self._as_storage(np.ascontiguousarray(features[None])))
        return states, np.asarray(states)[0] if states.device == "cpu" else None

    def decode(
        self, audio: Any, prompt: list[int], limit: int, draft: list[int], enough: Callable[[list[int]], bool]
    ) -> Decoded:
        result = self._model.generate(
            audio,
            [prompt],
            beam_size=1,
            max_length=min(2 * max(limit, len(prompt)), 448),  # CTranslate2 generates at most half of this
            return_scores=True,
            return_no_speech_prob=True,
        )[0]
        return Decoded(result.sequences_ids[0], result.scores[0], result.no_speech_prob)

    def identify(self, audio: Any) -> tuple[str, float]:
        token, chance = self._model.detect_language(audio)[0][0]
        return token.strip("<|>"), chance

    def align(self, audio: Any, task: list[int], tokens: list[int], steps: int) -> list[int]:
        first_step = dict(reversed(self._model.align(audio, task, [tokens], 2 * steps)[0].alignments))
        return [first_step.get(index, steps) for index in range(len(tokens))]

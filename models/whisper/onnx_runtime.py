"""Whisper on ONNX Runtime. Our own decoding loop checks a draft in one pass, and can end early."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voice_server.audio.frames import Samples

from ..onnx_session import open_session
from .guards import reread_from
from .model import Decoded, Stop
from .onnx_convert import CONFIG, DECODER, ENCODER
from .vocabulary import Vocabulary

NEVER = -1e9
FATAL = 4  # as a level of logging
GUESSES_AFTER_A_MISS = 4
LONGEST_CONTEXT = 448


class _Audio(NamedTuple):
    """An encoded window, as the decoder takes it."""

    keys_and_values: list[Samples]
    options: Any  # through which every run on it is stopped


class OnnxRuntime:
    """A `Runtime` for a CPU, which uses drafts for speculative decoding."""

    padding_seconds = 1  # enough, since it notices when it reads the same sound twice

    def __init__(self, folder: Path, vocabulary: Vocabulary, threads: int) -> None:
        config = json.loads((folder / CONFIG).read_bytes())
        self.mels: int = config["mels"]
        self.multilingual: bool = config["multilingual"]
        self._vocabulary = vocabulary
        specials = range(vocabulary.end_of_text + 1, vocabulary.first_timestamp)
        self._suppressed = np.array([*config["suppressed"], *specials])
        self._encoder, self._decoder = (open_session(folder / name, threads) for name in (ENCODER, DECODER))

    def encode(self, features: Samples, stop: Stop) -> tuple[Any, Samples | None]:
        from onnxruntime import RunOptions

        options = RunOptions()
        options.log_severity_level = FATAL  # being stopped is no error
        stop.on_set = lambda: setattr(options, "terminate", True)
        states, *audio = self._encoder.run(None, {"features": features[None]}, options)
        return _Audio(audio, options), states

    def decode(
        self, audio: Any, prompt: list[int], limit: int, draft: list[int], enough: Callable[[list[int]], bool]
    ) -> Decoded:
        words, session = self._vocabulary, _Session(self._decoder, audio)
        limit = min(limit, LONGEST_CONTEXT - len(prompt))
        tokens, scores, places = [words.first_timestamp], [0.0], [0]
        guesses = draft[1 : limit - 1]
        rows = session.predict([*prompt, *tokens, *guesses])
        at_start = rows[prompt.index(words.special("startoftranscript"))][0]
        no_speech = float(np.exp(at_start[words.no_speech] - _log_sum(at_start)))
        rows = rows[len(prompt) :]
        while True:
            token, score = self._choose(rows[0][0], tokens)
            scores.append(score)
            if token == words.end_of_text:
                break
            tokens.append(token)
            places.append(rows[0][1])
            if start := reread_from(tokens, places):
                del tokens[start:], scores[start:]
                break
            if len(tokens) >= limit or enough(tokens):
                break
            # One changed word or comma rarely spoils the rest of the draft.
            hit, found = guesses[:1] == [token], token in guesses[:3]
            guesses = guesses[guesses.index(token) + 1 :] if found else guesses[1:]
            if not hit or not len(rows := rows[1:]):
                session.forget_after(len(prompt) + len(tokens) - 1)
                worth = len(guesses) if hit else GUESSES_AFTER_A_MISS * found
                rows = session.predict([token, *guesses[: min(worth, limit - len(tokens))]])
        return Decoded(tokens, float(np.mean(scores)), no_speech)

    def _choose(self, logits: Samples, tokens: list[int]) -> tuple[int, float]:
        """Return the likeliest token, and its log probability, that keeps timestamps and text in order.

        The pattern is a timestamp, text, a later timestamp, and so on again.
        """
        end, first = self._vocabulary.end_of_text, self._vocabulary.first_timestamp
        logits[self._suppressed] = NEVER
        stamps = [token for token in tokens if token >= first]
        if tokens[-1] < first:
            logits[first : stamps[-1] + 1] = NEVER
        elif len(stamps) % 2:
            logits[first:] = NEVER
        else:
            logits[:end] = logits[first : stamps[-1]] = NEVER
        token = int(logits[:first].argmax())
        if (any_stamp := _log_sum(logits[first:])) > logits[token]:
            return first + int(logits[first:].argmax()), any_stamp - _log_sum(logits)
        return token, float(logits[token]) - _log_sum(logits)

    def identify(self, audio: Any) -> tuple[str, float]:
        start = self._vocabulary.special("startoftranscript")  # the languages' tokens come next
        logits = _Session(self._decoder, audio).feed([start])[0][0][
            start + 1 : self._vocabulary.special("translate")
        ]
        return self._vocabulary.name_of(start + 1 + int(logits.argmax())), float(
            np.exp(logits.max() - _log_sum(logits))
        )

    def align(self, audio: Any, task: list[int], tokens: list[int], steps: int) -> list[int]:
        """Cut the audio into one stretch for each token, so that together they get the most attention."""
        looks = _Session(self._decoder, audio).feed([*task, self._vocabulary.first_timestamp - 1, *tokens])[1]
        looks = looks[:, len(task) :, :steps]
        merit = (
            (looks - looks.mean(axis=1, keepdims=True)) / (looks.std(axis=1, keepdims=True) + 1e-9)
        ).mean(0)
        best, options = np.where(np.arange(steps), NEVER, 0.0), []
        for gathered in np.cumsum(merit, axis=1):
            options.append(best - gathered)
            best = gathered + np.maximum.accumulate(options[-1])
        starts = [steps - 1]
        for option in reversed(options):
            starts.insert(0, int(option[: starts[0] + 1].argmax()))
        return starts[: len(tokens)]


class _Session:
    """The decoder, with its key-value cache of the tokens that it has been fed."""

    def __init__(self, decoder: Any, audio: _Audio) -> None:
        self._decoder, self._options, self._past = decoder, audio.options, audio.keys_and_values
        names = [f"{part}{layer}" for layer in range(len(self._past) // 2) for part in "kv"]
        self._audio = {f"audio_{name}": values for name, values in zip(names, self._past, strict=True)}
        self._past_names = [f"past_{name}" for name in names]
        self.forget_after(0)

    def forget_after(self, length: int) -> None:
        self._past = [p[:, :length] if index % 2 else p[:, :, :length] for index, p in enumerate(self._past)]
        self._length = length

    def predict(self, tokens: list[int]) -> list[tuple[Samples, int]]:
        """Return, for each token, the next one's logits and the step of the audio that they come from."""
        logits, looks = self.feed(tokens)
        return list(zip(logits, looks.sum(axis=0).argmax(axis=1).tolist(), strict=True))

    def feed(self, tokens: list[int]) -> tuple[Samples, Samples]:
        """Return, for each token, the next one's logits and the aligning heads' attention."""
        positions = np.arange(self._length, self._length + len(tokens), dtype=np.int64)
        self._length += len(tokens)
        mask = np.where(np.arange(self._length) > positions[:, None], NEVER, 0).astype(np.float32)
        given = {"tokens": np.array(tokens, np.int64), "positions": positions, "mask": mask}
        past = dict(zip(self._past_names, self._past, strict=True))
        logits, looks, *self._past = self._decoder.run(None, given | self._audio | past, self._options)
        return logits, looks


def _log_sum(logits: Samples) -> float:
    top = logits.max()
    return float(top + np.log(np.exp(logits[logits >= top - 12] - top).sum()))

"""Recognises one turn as its audio arrives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples, silence
from voice_server.engines.protocols import Recognition, Words
from voice_server.engines.scheduler import Lane

from .guards import ends_in_repeat
from .model import ONE_WORD_SECONDS, Encoded, Stop, WhisperModel

SETTLE_AFTER_SECONDS = 4.0
UNSETTLED_SECONDS = 1.2  # the newest words can still change with what follows them
LONGEST_WINDOW_SECONDS = 20
CUT_SEARCH_SECONDS = 0.1
CONTEXT_TOKENS = 32
DIGITS = re.compile(r"\d\W*\d\W*\d")


@dataclass(frozen=True)
class _Cut:
    tokens: int
    samples: int


class WhisperStream(Recognition):
    """One turn's recognition. Settled words leave the window, so a long turn ends as fast as a short one."""

    def __init__(
        self,
        model: WhisperModel,
        lane: Lane,
        language: str,
        expected: Sequence[str],
        primer: list[int],
        job: str = "transcribe",
    ) -> None:
        self._model, self._lane, self._language = model, lane, language
        self._expected, self._primer, self._job = expected, primer, job
        self._settled: list[int] = []
        self._draft: list[int] = []
        self._pieces, self._has_digits = [silence(0)], False

    def feed(self, samples: Samples) -> None:
        self._pieces.append(samples)

    async def partial(self) -> Words:
        return await self._transcribe(settle=True)

    async def flush(self) -> Words:
        while sum(map(len, self._pieces)) > LONGEST_WINDOW_SECONDS * CALLER_RATE:
            await self._transcribe(settle=True)
        return await self._transcribe(settle=False)

    async def _transcribe(self, *, settle: bool) -> Words:
        """Transcribe the window and, with `settle`, move its older words out of it.

        Each step is a job of its own, so that a finished turn waits for one step of a partial at most.
        """
        model, settled = self._model, self._settled
        task, context = model.task(self._language, self._job), self._primer + settled[-CONTEXT_TOKENS:]
        self._pieces = [np.concatenate(self._pieces)]
        audio = self._pieces[0][: LONGEST_WINDOW_SECONDS * CALLER_RATE]
        run = partial(self._lane.run, stop=(stop := Stop()).set)
        pad_long = self._has_digits
        while True:
            encoded = await run(partial(model.encode, audio, stop, pad_long=pad_long))
            reading = await run(partial(model.read, encoded, task, context, self._draft))
            text, self._draft = model.text(reading.tokens), reading.draft
            self._has_digits = bool(DIGITS.search(text))
            if encoded.has_long_padding or settle or not (self._has_digits or ends_in_repeat(text)):
                break
            pad_long = True
        if self._expected and not settle and encoded.seconds < ONE_WORD_SECONDS:
            reading = await run(partial(model.reread, encoded, task, reading, self._expected))
        tokens, self._draft = reading.tokens, reading.draft
        if settle and encoded.seconds > SETTLE_AFTER_SECONDS:
            cut = await run(partial(self._find_cut, audio, encoded, task, tokens))
            if cut.samples:
                self._settled = settled + tokens[: cut.tokens]
                self._draft = reading.draft[:1] + tokens[cut.tokens :]
                self._pieces = [np.concatenate(self._pieces)[cut.samples :]]
        ending = None if encoded.ending is None or self._language != "en" else (model.name, encoded.ending)
        return Words(model.text(settled + tokens).strip(), reading.confidence, ending)

    def _find_cut(self, audio: Samples, encoded: Encoded, task: list[int], tokens: list[int]) -> _Cut:
        """Return the best gap between words: late, quiet, and after punctuation if possible."""
        latest = encoded.seconds - UNSETTLED_SECONDS
        starts = self._model.token_starts(encoded, task, tokens) if tokens else []
        loudness = np.sqrt(np.mean(audio**2)) + 1e-6
        cuts = []
        for index in range(1, len(tokens)):
            word, before = self._model.text(tokens[index : index + 1]), self._model.text(tokens[:index])
            punctuated = not before[-1:].isalnum() and not before.endswith("\ufffd")
            if 1 < starts[index] <= latest and (word.startswith(" ") or before.endswith(tuple("。，？！、"))):
                at, level = _quietest_near(audio, starts[index])
                merit = starts[index] + 1.5 * punctuated - 3 * level / loudness
                cuts.append((merit, _Cut(index, at)))
        if cuts:
            return max(cuts, key=lambda cut: cut[0])[1]
        if not tokens or encoded.seconds >= LONGEST_WINDOW_SECONDS / 2:
            return _Cut(sum(start < latest for start in starts), _quietest_near(audio, latest)[0])
        return _Cut(0, 0)


def _quietest_near(audio: Samples, seconds: float) -> tuple[int, float]:
    """Return the middle of the quietest 20 ms near a time, and its level."""
    step, reach = CALLER_RATE // 50, round(CUT_SEARCH_SECONDS * CALLER_RATE)
    first = round(seconds * CALLER_RATE) - reach
    levels = np.sqrt(np.mean(audio[first : first + 2 * reach].reshape(-1, step) ** 2, axis=1))
    return first + int(levels.argmin()) * step + step // 2, float(levels.min())

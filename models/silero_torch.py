"""Silero VAD as the `silero-vad` package ships it. It needs torch."""

import asyncio
import copy
from collections.abc import Sequence
from typing import Any

from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.engines.protocols import Detection, Detector
from voice_server.engines.scheduler import Lane, Scheduler
from voice_server.errors import from_extra
from voice_server.settings import Settings

from .silero import WINDOW


class SileroTorch(Detector):
    """A voice activity detector that gives each call its own copy of the torch model."""

    window = WINDOW

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._lane = scheduler.detection

    async def start(self) -> None:
        self._model = await asyncio.to_thread(_load)

    def open(self) -> Detection:
        return _Stream(self._model, self._lane)


def _load() -> Any:
    with from_extra("silero"):
        from silero_vad import load_silero_vad

    return load_silero_vad()


class _Stream:
    def __init__(self, shared: Any, lane: Lane) -> None:
        self._shared, self._lane, self._own = shared, lane, None

    async def score(self, windows: Samples) -> Sequence[float]:
        return await self._lane.run(lambda: self._score(windows))

    def _score(self, windows: Samples) -> list[float]:
        import torch

        if self._own is None:  # the model keeps its state inside
            self._own = copy.deepcopy(self._shared)
        assert self._own is not None
        with torch.no_grad():
            return [self._own(torch.tensor(window), CALLER_RATE).item() for window in windows]

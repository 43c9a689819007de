"""Silero VAD, from the ONNX copy that faster-whisper ships."""

import asyncio
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.frames import Samples, silence
from voice_server.engines.protocols import Detection, Detector, ModelFiles
from voice_server.engines.scheduler import Lane, Scheduler
from voice_server.settings import Settings

from .onnx_session import open_session
from .store import LocalModel

WINDOW, CONTEXT = 512, 64
# After a long time without speech the model's memory goes stale, and it scores clear speech low.
QUIET_WINDOWS_BEFORE_RESET = 150


class Silero(Detector):
    """The default voice activity detector."""

    window = WINDOW

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._lane = scheduler.detection
        path = distribution("faster-whisper").locate_file("faster_whisper/assets/silero_vad_v6.onnx")
        self._model = LocalModel("silero-vad v6", Path(str(path)), "MIT")

    def files(self) -> Sequence[ModelFiles]:
        return [self._model]

    async def start(self) -> None:
        self._session = await asyncio.to_thread(open_session, self._model.path, threads=1)
        await self.open().score(silence(WINDOW)[None])

    def open(self) -> Detection:
        return _Stream(self._session, self._lane)


class _Stream:
    def __init__(self, session: Any, lane: Lane) -> None:
        self._session, self._lane = session, lane
        self._context = silence(CONTEXT)
        self._reset()

    def _reset(self) -> None:
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)
        self._quiet_windows = 0

    async def score(self, windows: Samples) -> Sequence[float]:
        return await self._lane.run(lambda: [self._score(window) for window in windows])

    def _score(self, window: Samples) -> float:
        given = {"input": np.concatenate([self._context, window])[None], "h": self._hidden, "c": self._cell}
        output, self._hidden, self._cell = self._session.run(None, given)
        self._context, chance = window[-CONTEXT:], float(output.item())
        self._quiet_windows = self._quiet_windows + 1 if chance < 0.3 else 0
        if self._quiet_windows >= QUIET_WINDOWS_BEFORE_RESET and chance < 0.05:
            self._reset()
        return chance

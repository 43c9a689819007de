"""Smart Turn v3, which hears whether a turn is over. It is optional: the default needs no such model."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples, silence
from voice_server.engines.protocols import ModelFiles, TurnDetector
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

from .onnx_session import open_session
from .store import CachedModel, LocalModel, Source

REPOSITORY, FILE, LICENCE = "pipecat-ai/smart-turn-v3", "smart-turn-v3.2-cpu.onnx", "BSD-2-Clause"
SAMPLES, FRAMES = 8 * CALLER_RATE, 800


class SmartTurn(TurnDetector):
    """A turn detector that classifies the last 8 seconds of audio."""

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        # Synthesis is idle in a pause, so there it runs beside recognition instead of after it.
        self._lane, self._device = scheduler.synthesis, settings.device
        self._files: ModelFiles = CachedModel(
            REPOSITORY,
            REPOSITORY,
            settings.cache_dir,
            _copy,
            LICENCE,
            FILE,
            "set turn_detector_model to its .onnx file",
        )
        if path := settings.turn_detector_model:
            self._files = LocalModel(str(path), path, mend="check turn_detector_model")

    def files(self) -> Sequence[ModelFiles]:
        return [self._files]

    async def start(self) -> None:
        from faster_whisper.feature_extractor import FeatureExtractor

        path = self._files.path
        self._features = FeatureExtractor()
        self._session = await asyncio.to_thread(
            open_session, path / FILE if path.is_dir() else path, 1, self._device
        )
        await self.finished(silence(CALLER_RATE))

    async def finished(self, audio: Samples) -> float:
        return await self._lane.run(lambda: self._finished(audio))

    def _finished(self, audio: Samples) -> float:
        audio = np.concatenate([silence(SAMPLES), audio])[-SAMPLES:]
        features = self._features((audio - audio.mean()) / np.sqrt(audio.var() + 1e-7), padding=0)
        given = {"input_features": features[None, :, :FRAMES].astype(np.float32)}
        return float(self._session.run(None, given)[0].item())


def _copy(source: Source, folder: Path) -> None:
    shutil.copyfile(source.file(FILE), folder / FILE)

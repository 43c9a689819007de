import asyncio
from collections.abc import Sequence
from pathlib import Path

from voice_server.audio.frames import CALLER_RATE, silence
from voice_server.engines.protocols import ModelFiles, Recogniser, Recognition
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

from ..store import CachedModel, LocalModel
from . import convert
from .model import WhisperModel
from .stream import WhisperStream


class Whisper(Recogniser):
    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._device, self._scheduler = settings.device, scheduler
        name = settings.recogniser_model
        self._files: ModelFiles
        if ((folder := Path(name).expanduser()) / "model.bin").exists():
            self._files = LocalModel(name, folder)
        else:
            licence = "MIT" if name.startswith("openai/whisper-") else CachedModel.licence
            self._files = CachedModel(name, name, settings.cache_dir, convert.build, licence)

    def files(self) -> Sequence[ModelFiles]:
        return [self._files]

    async def start(self) -> None:
        self._model = await asyncio.to_thread(
            WhisperModel, self._files.name, self._files.path, self._device, self._scheduler.threads
        )
        warming = self.open("en")
        warming.feed(silence(CALLER_RATE // 2))
        await warming.flush()

    def open(self, language: str) -> Recognition:
        return WhisperStream(self._model, self._scheduler.inference, language)

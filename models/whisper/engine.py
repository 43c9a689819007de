"""The default recogniser."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from voice_server.audio.frames import CALLER_RATE, Samples, silence
from voice_server.engines.protocols import ModelFiles, Recogniser, Recognition
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

from ..store import CachedModel, LocalModel
from . import ct2_convert, onnx_convert
from .ct2_runtime import CTranslate2Runtime
from .model import Runtime, WhisperModel
from .onnx_runtime import OnnxRuntime
from .stream import WhisperStream
from .vocabulary import Vocabulary


class Whisper(Recogniser):
    """A Whisper recogniser.

    It runs on ONNX Runtime, which is quicker on a CPU, unless the model or the device needs CTranslate2.
    """

    in_lulls = "flush"
    runs_locally = True

    def __init__(self, settings: Settings, scheduler: Scheduler, *, ctranslate2: bool = False) -> None:
        self._device, self._scheduler = settings.device, scheduler
        name, cache = settings.recogniser_model, settings.cache_dir
        converted = ((folder := Path(name).expanduser()) / "model.bin").exists()
        self._ctranslate2 = ctranslate2 or converted or settings.device == "cuda"
        licence = "MIT" if name.startswith("openai/whisper-") else CachedModel.licence
        sample, mend = "config.json", f"check {settings.written_as('recogniser_model')}"
        self._files: ModelFiles
        if converted:
            self._files = LocalModel(name, folder)
        elif self._ctranslate2:
            self._files = CachedModel(name, name, cache, ct2_convert.build, licence, sample, mend)
        else:
            self._files = CachedModel(name, name, cache / "onnx", onnx_convert.build, licence, sample, mend)

    def files(self) -> Sequence[ModelFiles]:
        return [self._files]

    async def start(self) -> None:
        self._model = await asyncio.to_thread(self._load)
        warming = self.open("en")
        warming.feed(silence(CALLER_RATE // 2))
        await warming.flush()

    def open(self, language: str, expected: Sequence[str] = (), hint: str = "") -> Recognition:
        return WhisperStream(
            self._model, self._scheduler.inference, language, expected, self._model.primer(hint)
        )

    def open_translation(self, language: str) -> Recognition | None:
        return WhisperStream(self._model, self._scheduler.inference, language, (), [], "translate")

    async def identify(self, audio: Samples) -> tuple[str, float] | None:
        model = self._model
        return (
            await self._scheduler.inference.run(lambda: model.identify(audio)) if model.multilingual else None
        )

    def _load(self) -> WhisperModel:
        folder, threads = self._files.path, self._scheduler.threads
        vocabulary = Vocabulary(folder)
        runtime: Runtime = (
            CTranslate2Runtime(folder, self._device, threads)
            if self._ctranslate2
            else OnnxRuntime(folder, vocabulary, threads)
        )
        return WhisperModel(self._files.name, runtime, vocabulary)


def faster_whisper(settings: Settings, scheduler: Scheduler) -> Whisper:
    """Return a Whisper recogniser that always runs on CTranslate2."""
    return Whisper(settings, scheduler, ctranslate2=True)

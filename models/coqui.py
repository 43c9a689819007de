"""Any model of Coqui TTS, by its name there or from a folder. It needs torch."""

from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.frames import Samples
from voice_server.engines.protocols import Speech, Synthesiser
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import EngineError, NoVoice, from_extra
from voice_server.languages import language_of
from voice_server.settings import Settings

from .trimming import without_silent_ends

DEFAULT_MODEL = "tts_models/en/ljspeech/vits"


class Coqui(Synthesiser):
    """A Coqui TTS synthesiser.

    A voice is a speaker's name or a recording to imitate. For a multilingual model it is `LANGUAGE:VOICE`.
    """

    runs_locally = True

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._settings, self._scheduler = settings, scheduler
        self._name = settings.synthesiser_model or DEFAULT_MODEL

    async def start(self) -> None:
        self._model = await self._scheduler.synthesis.run(self._load)

    def voice_for(self, language: str, preferred: str) -> str:
        own = self._name.split("/")[1:2] if self._name.startswith("tts_models/") else [language]
        known = self._model.languages if self._model.is_multi_lingual else own
        if not (found := next((each for each in known if language_of(each).code == language), None)):
            name = "tts_models/multilingual/multi-dataset/xtts_v2"
            raise NoVoice(
                f"{self._name} does not speak {language_of(language).name}. Try --synthesiser-model {name}"
            )
        return f"{found}:{preferred.split(':', 1)[-1]}" if self._model.is_multi_lingual else preferred

    async def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        if any(map(str.isalnum, text)):
            rate = self._model.synthesizer.output_sample_rate
            audio = await self._scheduler.synthesis.run(lambda: self._sound(text, voice))
            yield Speech(without_silent_ends(audio, rate), rate)

    def _load(self) -> Any:
        with from_extra("coqui"):
            import torch
            from TTS.api import TTS

        torch.set_num_threads(self._scheduler.threads)
        if not (folder := Path(self._name).expanduser()).is_dir():
            return TTS(self._name).to(self._settings.device)
        if not (weights := sorted(folder.glob("*model*.pth"))):
            raise EngineError(f"{folder} holds no model.pth.")
        return TTS(model_path=str(weights[0]), config_path=str(folder / "config.json")).to(
            self._settings.device
        )

    def _sound(self, text: str, voice: str) -> Samples:
        how: dict[str, Any] = dict(self._settings.engine_options.get("coqui", {}))
        if self._model.is_multi_lingual:
            how["language"], _, voice = (voice if ":" in voice else f"en:{voice}").partition(":")
        if voice.lower().endswith(".wav"):
            how["speaker_wav"] = voice
        elif self._model.is_multi_speaker:
            is_default = voice == self._settings.voice and not self._settings.given("voice")
            how["speaker"] = self._model.speakers[0] if is_default else voice
        return np.asarray(self._model.tts(text, split_sentences=False, **how), np.float32)

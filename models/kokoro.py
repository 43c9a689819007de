"""Kokoro, on ONNX Runtime, with the espeak that Piper ships for its phonemes."""

import json
import shutil
import unicodedata
from collections.abc import AsyncGenerator, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from voice_server.audio.frames import Samples
from voice_server.engines.protocols import ModelFiles, Speech, Synthesiser
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import NoVoice
from voice_server.languages import language_of
from voice_server.settings import Settings

from .onnx_session import open_session
from .store import CachedModel, LocalModel, Source
from .trimming import without_silent_ends

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
RATE, STYLE_SIZE = 24_000, 256
MOST_PHONEMES = 509  # the model takes 510, and a voice has a style for each length below that
# A voice's first letter is its language.
ESPEAK = {"a": "en-us", "b": "en-gb", "e": "es", "f": "fr", "h": "hi", "i": "it", "p": "pt-br"}
VOICES = {
    "en": "af_heart",
    "es": "ef_dora",
    "fr": "ff_siwis",
    "hi": "hf_alpha",
    "it": "if_sara",
    "pt": "pf_dora",
}


class Kokoro(Synthesiser):
    """A Kokoro synthesiser. A voice is a name such as `af_heart`, or a `.bin` file of styles."""

    runs_locally = True

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._settings, self._scheduler = settings, scheduler
        options = settings.engine_options.get("kokoro", {})
        self._speed, file = float(options.get("speed", 1)), options.get("file", "onnx/model.onnx")
        self._source = settings.synthesiser_model or REPOSITORY
        self._model = self._cached("check synthesiser_model", file, "tokenizer.json")
        self._voice = settings.given("voice") or VOICES["en"]
        self._styles: dict[str, Samples] = {}

    def files(self) -> Sequence[ModelFiles]:
        return [self._model, self._files_of(self._voice)]

    async def start(self) -> None:
        await self._scheduler.synthesis.run(self._load)

    def voice_for(self, language: str, preferred: str) -> str:
        preferred = self._voice if preferred == self._settings.voice else preferred
        if preferred.lower().endswith(".bin") or language_of(_espeak_for(preferred)).code == language:
            return preferred
        if not (name := VOICES.get(language)):
            raise NoVoice(f"Kokoro cannot speak {language_of(language).name} here. Use --synthesiser piper.")
        if not self._files_of(name).is_ready():
            fetch = f"voice-server models fetch --synthesiser kokoro --voice {name}"
            raise NoVoice(f"No voice is installed for {language_of(language).name}. Fetch one: {fetch}")
        return name

    async def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        run, voice = self._scheduler.synthesis.run, self._voice if voice == self._settings.voice else voice
        for tokens in await run(lambda: list(self._pieces(text, voice))):
            yield Speech(await run(partial(self._sound, tokens, voice)), RATE)

    def _load(self) -> None:
        from piper.phonemize_espeak import EspeakPhonemizer

        folder = self._model.path
        self._session = open_session(
            next(folder.glob("*.onnx")), self._scheduler.threads, self._settings.device
        )
        self._token_of: dict[str, int] = json.loads((folder / "tokenizer.json").read_bytes())["model"][
            "vocab"
        ]
        self._espeak = EspeakPhonemizer()

    def _pieces(self, text: str, voice: str) -> Iterator[list[int]]:
        """Yield each sentence's tokens. A sentence that is too long is cut at a gap between words."""
        gap = self._token_of[" "]
        for sentence in self._espeak.phonemize(_espeak_for(voice), text):
            sounds = unicodedata.normalize("NFC", "".join(sentence)).strip()
            tokens = [self._token_of[sound] for sound in sounds if sound in self._token_of]
            while tokens and any(map(str.isalpha, sounds)):
                gaps = [index for index, token in enumerate(tokens[:MOST_PHONEMES]) if token == gap and index]
                end = gaps[-1] if len(tokens) > MOST_PHONEMES and gaps else MOST_PHONEMES
                yield tokens[:end]
                tokens = tokens[end:]

    def _sound(self, tokens: list[int], voice: str) -> Samples:
        if voice not in self._styles:
            path = self._files_of(voice).fetch()
            styles = np.fromfile(next(path.glob("*.bin")) if path.is_dir() else path, np.float32)
            self._styles[voice] = styles.reshape(-1, 1, STYLE_SIZE)
        given = {
            "input_ids": np.array([[0, *tokens, 0]], np.int64),
            "style": self._styles[voice][min(len(tokens), len(self._styles[voice]) - 1)],
            "speed": np.array([self._speed], np.float32),
        }
        return without_silent_ends(self._session.run(None, given)[0].ravel(), RATE)

    def _files_of(self, voice: str) -> ModelFiles:
        if voice.lower().endswith(".bin"):
            return LocalModel(voice, Path(voice).expanduser(), mend="check voice")
        return self._cached("set voice to one of Kokoro's, such as af_heart", f"voices/{voice}.bin")

    def _cached(self, mend: str, *names: str) -> CachedModel:
        def copy(source: Source, folder: Path) -> None:
            for name in names:
                shutil.copyfile(source.file(name), folder / Path(name).name)

        return CachedModel(
            f"{self._source}/{names[0]}",
            self._source,
            self._settings.cache_dir,
            copy,
            "Apache-2.0",
            names[0],
            mend,
        )


def _espeak_for(voice: str) -> str:
    return ESPEAK.get(Path(voice).name[:1], "en-us") if Path(voice).name[2:3] == "_" else "en-us"

"""The default synthesiser, which streams Piper voices."""

import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from voice_server.engines.protocols import ModelFiles, Speech, Synthesiser
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import EngineError, NoVoice
from voice_server.languages import language_of
from voice_server.settings import Settings

from ..store import CachedModel
from ..trimming import silent_lead
from .voice import CONFIG, Voice, split_voice

REPOSITORY = "rhasspy/piper-voices"
LICENCES = {"en_US-ljspeech-medium": "public domain"}
MEND = f"set voice to one of those in {REPOSITORY}, or to an .onnx file"
TAIL_FRAMES = 2  # kept after a clause that is about to be continued
FADE_SAMPLES = 200


class Piper(Synthesiser):
    """A Piper synthesiser. A voice is a name such as `en_US-john-medium`, or an `.onnx` file."""

    runs_locally = True

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._settings, self._scheduler = settings, scheduler
        self._voices: dict[str, Voice] = {}
        # An embedded chat model is still writing while the first audio is made, and they share the cores.
        self._threads = scheduler.threads if settings.llm_url else max(scheduler.threads // 2, 1)

    def files(self) -> Sequence[ModelFiles]:
        return [self._files_of(self._settings.voice)]

    async def start(self) -> None:
        await self._scheduler.synthesis.run(lambda: self._voice(self._settings.voice))

    async def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        run = self._scheduler.synthesis.run
        speaker = self._voices.get(voice) or await run(lambda: self._voice(voice))
        continued = text[-1:].isalnum()
        # A comma keeps the pitch up; the pause that it adds is not made.
        if not (plan := await run(lambda: speaker.plan(text + "," * continued))):
            return
        chunks = list(
            speaker.chunks(plan, plan.last_sound + TAIL_FRAMES if continued else plan.frames.shape[2])
        )
        skipped, begun = 0, False
        for start, stop in chunks:
            audio, word_ends = await run(partial(speaker.vocode, plan, start, stop)), []
            if stop == chunks[-1][1]:
                audio[-FADE_SAMPLES:] *= np.linspace(1, 0, FADE_SAMPLES)
            if not begun:  # leading silence is pure delay
                lead = silent_lead(audio, speaker.rate)
                audio, skipped = audio[lead:], skipped + lead
                if not (begun := bool(len(audio))):
                    continue
                word_ends = [(end * speaker.hop - skipped) / speaker.rate for end in plan.word_ends]
            yield Speech(audio, speaker.rate, word_ends)

    def voice_for(self, language: str, preferred: str) -> str:
        if self._language_of(preferred) in (language, None):
            return preferred
        for folder in sorted(self._settings.cache_dir.glob(f"{language}_*-*-*")):
            if (folder / CONFIG).exists() and self._files_of(folder.name).is_ready():
                return folder.name
        wanted = language_of(language)
        name = wanted.voice or f"NAME (one of huggingface.co/{REPOSITORY})"
        raise NoVoice(
            f"No voice is installed for {wanted.name}. Fetch one: voice-server models fetch --voice {name}"
        )

    def _language_of(self, voice: str) -> str | None:
        if not voice.lower().endswith(".onnx"):
            return voice.partition("_")[0].lower()
        with suppress(OSError, ValueError, KeyError):
            spoken = json.loads(Path(f"{voice}.json").expanduser().read_bytes())["espeak"]["voice"]
            return "zh" if spoken == "cmn" else language_of(spoken).code
        return None

    def _voice(self, name: str) -> Voice:
        if name not in self._voices:
            folder, options = self._files_of(name).fetch(), self._settings.engine_options.get("piper", {})
            self._voices[name] = Voice(folder, self._settings.device, self._threads, options)
        return self._voices[name]

    def _files_of(self, name: str) -> CachedModel:
        if name.lower().endswith(".onnx"):
            path = Path(name).expanduser()
            if not path.is_file():
                raise EngineError(f"There is no voice at {path}: {MEND}.")
            source, file = str(path.parent), path.name
        elif parts := re.fullmatch(r"([a-z]+)_([a-z]+)-(.+)-(\w+)", name, re.IGNORECASE):
            language, region, speaker, quality = (
                parts[1].lower(),
                parts[2].upper(),
                parts[3],
                parts[4].lower(),
            )
            name = f"{language}_{region}-{speaker}-{quality}"
            source, file = REPOSITORY, f"{language}/{language}_{region}/{speaker}/{quality}/{name}.onnx"
        else:
            raise EngineError(
                f"The voice {name!r} is neither an .onnx file nor a name like en_US-john-medium: check voice."
            )
        licence = LICENCES.get(name, CachedModel.licence)
        return CachedModel(
            name, source, self._settings.cache_dir, partial(split_voice, file), licence, file, MEND
        )

"""Reads a corpus: a folder of recordings whose `manifest.jsonl` gives their words, times and pauses."""

import random
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError

from voice_server.audio.files import read_audio
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import RATE

from . import script
from .clips import Clip, Speech, synthesised
from .word_errors import spoken_words

MANIFEST = "manifest.jsonl"
SPEECH_RMS = 0.05
FAIR_PAUSE_SECONDS = 1.5  # after a longer silence a person would have answered too
OPENER_SECONDS = (1.5, 3.0)
BREATH_SECONDS = 0.12  # between clips that are joined
ROUNDING_SECONDS = 0.05  # by which a manifest's time may pass the end of its file


class Entry(BaseModel):
    """One line of a manifest. Other keys are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    file: str
    kind: str
    text: str | None = None
    speech_start_s: NonNegativeFloat | None = None
    speech_end_s: NonNegativeFloat | None = None
    pauses: list[tuple[NonNegativeFloat, NonNegativeFloat]] | None = None


class Corpus:
    """A corpus, from which the same `seed` always chooses the same clips.

    With `transcribed`, clips that have no words are left out.
    """

    def __init__(self, folder: Path, seed: int = 0, *, transcribed: bool = False) -> None:
        self._folder, self._seed = folder, seed
        self._entries = [
            entry
            for entry in _read_manifest(folder / MANIFEST)
            if all(end - start <= FAIR_PAUSE_SECONDS for start, end in entry.pauses or [])
            and (not transcribed or spoken_words(entry.text or ""))
        ]

    async def speech(self, kinds: Collection[str], count: int, settings: Settings, join: int = 1) -> Speech:
        """Return up to `count` clips of each kind. With `join`, each turn is that many clips."""
        clips = {
            kind: self.joined(count, join) if kind == "turn" and join > 1 else self.clips(kind, count)
            for kind in kinds
        }
        sources = {kind: f"{len(found)} from a corpus, seed {self._seed}" for kind, found in clips.items()}
        if join > 1 and "turn" in sources:
            sources["turn"] += f", each of {join} clips"
        opener, made = self.opener(), await synthesised([script.ASK_FOR_LONG_REPLY], settings)
        return Speech(clips, sources, opener, made[script.ASK_FOR_LONG_REPLY], [])

    def clips(self, kind: str, count: int) -> list[Clip]:
        return [*map(self._load, self._chosen(kind, count))]

    def opener(self) -> Clip:
        """Return a short turn with no pause."""
        shortest, longest = OPENER_SECONDS
        for clip in map(self._load, self._fluent()):
            if shortest < clip.end < longest:
                return clip
        raise VoiceServerError(
            f"{self._folder} needs a turn with text and no pause, whose speech ends {shortest:g} to "
            f"{longest:g} s into its file. It is spoken to warm the agent up."
        )

    def joined(self, count: int, join: int) -> list[Clip]:
        """Return long turns, each made of `join` clips that have no pause."""
        if len(fluent := self._fluent()) < join:
            raise VoiceServerError(
                f"Cannot join {join} clips: {self._folder} has {len(fluent)} turns with text and no pause."
            )
        return [_as_one([*map(self._load, random.Random(n).sample(fluent, join))]) for n in range(count)]

    def _chosen(self, kind: str, count: int) -> list[Entry]:
        if not (entries := [entry for entry in self._entries if entry.kind == kind]):
            raise VoiceServerError(f"{self._folder / MANIFEST} has no {kind} clip that can be used.")
        return random.Random(self._seed).sample(entries, min(count, len(entries)))

    def _fluent(self) -> list[Entry]:
        return [
            entry for entry in self._chosen("turn", len(self._entries)) if entry.text and not entry.pauses
        ]

    def _load(self, entry: Entry) -> Clip:
        audio = read_audio(path := self._folder / entry.file, RATE)
        seconds, pauses = len(audio) / RATE, tuple(sorted(entry.pauses or []))
        start, end = entry.speech_start_s or 0.0, entry.speech_end_s or seconds
        times = [start, *(time for pause in pauses for time in pause), end]
        if times != sorted(times) or start >= min(end, seconds) or end > seconds + ROUNDING_SECONDS:
            raise VoiceServerError(
                f"{path} lasts {seconds:.2f} s. Its speech and pauses must lie within that and in order, "
                f"but the manifest gives {', '.join(f'{time:g}' for time in times)}."
            )
        speech = audio[int(start * RATE) : int(end * RATE)]
        if not speech.any():
            raise VoiceServerError(f"{path} is silent from {start:g} to {end:g} s.")
        gain = np.float32(SPEECH_RMS / np.sqrt(np.mean(speech**2)))
        return Clip(entry.file, audio * gain, start, end, entry.text or "", pauses)


def _read_manifest(path: Path) -> list[Entry]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise VoiceServerError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise VoiceServerError(f"{path} is not UTF-8 text.") from None
    entries = []
    for number, line in enumerate(lines, 1):
        try:
            entries += [Entry.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            fault = error.errors()[0]
            where = [f"{path}, line {number}", *map(str, fault["loc"][:1])]
            raise VoiceServerError(f"{', '.join(where)}: {fault['msg']}.") from None
    return entries


def _as_one(clips: Sequence[Clip]) -> Clip:
    pieces = [clip.audio[int(clip.start * RATE) : int((clip.end + BREATH_SECONDS) * RATE)] for clip in clips]
    end = sum(map(len, pieces[:-1])) / RATE + clips[-1].end - clips[-1].start
    return Clip(clips[0].name, np.concatenate(pieces), 0.0, end, " ".join(clip.text for clip in clips))

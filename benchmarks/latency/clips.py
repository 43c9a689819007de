"""What the caller says: the user's recordings, or synthesised speech where there are none."""

import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from voice_server.audio.files import read_audio
from voice_server.audio.frames import FRAME_SECONDS, Samples
from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.engines.speaking import spoken, without_chance
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import FRAME, RATE

from . import script

KINDS = ("turn", "interruption", "backchannel", "sound", "noise")
NOT_AUDIO = (".txt", ".md", ".json", ".jsonl", ".csv", ".tsv", ".ini", ".db", ".html")
QUIETEST_DB, BELOW_PEAK_DB, ABOVE_FLOOR_DB = -55, 32, 12
LONGEST_SECONDS = 60


@dataclass(frozen=True)
class Clip:
    """Audio to be spoken, with the times at which its sound starts and ends."""

    name: str
    audio: Samples
    start: float  # its first and last sound, in seconds
    end: float
    text: str = ""  # its words, where they are known
    pauses: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(cls, name: str, audio: Samples, text: str = "") -> "Clip":
        frames = np.pad(audio, (0, -len(audio) % FRAME)).reshape(-1, FRAME)
        levels = 10 * np.log10(np.mean(frames**2, axis=1) + 1e-12)
        if levels.max() < QUIETEST_DB:
            raise VoiceServerError(f"{name} is silent.")
        above_hiss = min(np.percentile(levels, 5) + ABOVE_FLOOR_DB, levels.max() - 20)
        loud = np.flatnonzero(levels >= max(levels.max() - BELOW_PEAK_DB, above_hiss))
        return cls(name, audio, float(loud[0]) * FRAME_SECONDS, float(loud[-1] + 1) * FRAME_SECONDS, text)

    @property
    def level(self) -> float:
        return float(np.std(self.audio[round(self.start * RATE) : round(self.end * RATE)]))


@dataclass(frozen=True)
class Speech:
    """The clips for a run by kind, where they came from, and the files that were skipped."""

    clips: dict[str, list[Clip]]
    sources: dict[str, str]  # by kind, in words
    opener: Clip  # a short turn, which warms the agent up or starts the scripted model's long reply
    ask_for_long_reply: Clip
    skipped: list[str]


async def gather_speech(
    folder: Path | None,
    kinds: Collection[str],
    count: int,
    settings: Settings,
    warn: Callable[[str], None],
    seed: int = 0,
) -> Speech:
    """Return clips of each kind, from the recordings in `folder` or else synthesised."""
    clips, sources, skipped = {}, {}, list[str]()
    files = _files_by_kind(folder) if folder else {}
    for kind in kinds:
        if found := list(_readable(files.get(kind, []), count, seed, skipped, warn)):
            clips[kind], sources[kind] = found, f"{len(found)} recordings"
        elif folder and (kind == "turn" or kind in files):
            raise VoiceServerError(f"{folder} has no {kind} recording that can be used.")
    texts = {"turn": script.TURNS, "interruption": script.INTERRUPTIONS, "backchannel": script.BACKCHANNELS}
    texts = {kind: lines for kind, lines in texts.items() if kind in kinds and kind not in clips}
    made = await synthesised(
        dict.fromkeys([script.ASK_FOR_LONG_REPLY, script.OPENER, *chain(*texts.values())]), settings
    )
    for kind in [kind for kind in kinds if kind not in clips]:
        clips[kind] = [made[line] for line in texts[kind]] if kind in texts else _generated(kind)
        sources[kind] = f"{len(clips[kind])} synthesised"
    return Speech(clips, sources, made[script.OPENER], made[script.ASK_FOR_LONG_REPLY], skipped)


async def synthesised(texts: Collection[str], settings: Settings) -> dict[str, Clip]:
    settings = without_chance(settings)
    synthesiser = load_plugin("synthesiser", settings.synthesiser)(settings, scheduler := Scheduler())
    try:
        for files in synthesiser.files():
            files.fetch()
        await synthesiser.start()
        return {
            text: Clip.of(text, await spoken(synthesiser, text, settings.voice, RATE), text) for text in texts
        }
    finally:
        await synthesiser.aclose()
        scheduler.close()


def _files_by_kind(folder: Path) -> dict[str, list[Path]]:
    """Group files by the name of their sub-folder. Other files are turns, unless turns have a folder too."""
    if not folder.is_dir():
        raise VoiceServerError(f"There is no folder {folder}.")
    files: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        if not path.is_dir() and not hidden and path.suffix.lower() not in NOT_AUDIO:
            kind = parts[0].lower().removesuffix("s")
            files.setdefault(kind if kind in KINDS else "other", []).append(path)
    return {"turn": files.get("other", [])} | files


def _readable(
    paths: list[Path], count: int, seed: int, skipped: list[str], warn: Callable[[str], None]
) -> Iterator[Clip]:
    """Yield up to `count` usable clips, the same on every run, and note the files that are skipped."""
    for path in random.Random(seed).sample(paths, len(paths)):
        if not count:
            return
        try:
            if not path.is_file():
                raise VoiceServerError(f"{path} is not a file.")
            if len(audio := read_audio(path, RATE)) > LONGEST_SECONDS * RATE:
                raise VoiceServerError(f"{path} is longer than {LONGEST_SECONDS} s.")
            yield Clip.of(path.name, np.nan_to_num(audio, posinf=0, neginf=0))
            count -= 1
        except VoiceServerError as error:
            skipped.append(str(error))
            warn(f"Skipped: {error}")


def _generated(kind: str) -> list[Clip]:
    """Generate rumble for background noise, or knocks and puffs for sounds."""
    rng = np.random.default_rng(0)

    def noise(seconds: float, smoothing: int) -> Samples:
        audio = np.convolve(rng.normal(size=round(seconds * RATE)), np.hanning(smoothing + 2), "same")
        return np.asarray(0.1 * audio / audio.std(), np.float32)

    if kind == "noise":
        return [Clip.of("rumble", noise(10, 12))]
    shapes = {"knock": (0.15, 60), "puff": (0.4, 4), "thud": (0.3, 200)}
    bursts = {name: noise(*shape) for name, shape in shapes.items()}
    return [
        Clip.of(name, 2 * burst * np.geomspace(1, 0.02, len(burst), dtype="f"))
        for name, burst in bursts.items()
    ]

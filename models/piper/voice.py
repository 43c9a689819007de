"""Splits a Piper voice into two models and runs them, so that audio can leave before a sentence is whole."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.frames import Samples

from ..onnx_session import open_session
from ..store import Source

OVERLAP_FRAMES = 10  # the vocoder's reach: with this much on each side, chunks join exactly
FIRST_CHUNK_FRAMES, LONGEST_CHUNK_FRAMES = 8, 64
NOT_SOUNDS = set(" .,;:!?\"'()-ˈˌː")
PLANNER, VOCODER, CONFIG = "planner.onnx", "vocoder.onnx", "voice.json"


@dataclass(frozen=True)
class Plan:
    """A text as latent frames, ready for the vocoder."""

    frames: Samples  # latent, shaped (1, channels, time)
    conditions: list[Any]  # the speaker's embedding, for a voice with several
    word_ends: list[int]  # in frames
    last_sound: int  # the frame at which the last phoneme ends


class Voice:
    """One loaded Piper voice. Its methods block, and espeak must be used by one thread at a time."""

    def __init__(self, folder: Path, device: str, threads: int, options: dict[str, Any]) -> None:
        from piper import PiperConfig, PiperVoice

        self._planner = open_session(folder / PLANNER, threads, device)
        self._vocoder = open_session(folder / VOCODER, threads, device)
        self._config = PiperConfig.from_dict(json.loads((folder / CONFIG).read_bytes()))
        self._config = replace(self._config, **options)
        self._piper = PiperVoice(session=self._planner, config=self._config, download_dir=folder)
        self.rate: int = self._config.sample_rate
        self.hop: int = self._config.hop_length

    def phonemes(self, text: str) -> list[str]:
        known = self._config.phoneme_id_map
        sentences = self._piper.phonemize(
            text.replace("[[", " ").replace("]]", " ")
        )  # those mean raw phonemes
        return [sound for sentence in sentences for sound in (*sentence, " ") if sound in known][:-1]

    def plan(self, text: str) -> Plan | None:
        """Turn a text into latent frames, or return None if it has no sounds."""
        phonemes, config = self.phonemes(text), self._config
        if not (sounds := [index for index, sound in enumerate(phonemes) if sound not in NOT_SOUNDS]):
            return None
        ids = self._piper.phonemes_to_ids(phonemes)
        given = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array([config.noise_scale, config.length_scale, config.noise_w_scale], np.float32),
        }
        if config.num_speakers > 1:
            given["sid"] = np.zeros(1, np.int64)
        lengths, frames, *conditions = self._planner.run(None, given)
        # The ids are: start, pad, then each phoneme's own ids and a pad.
        last_ids = list(accumulate((len(config.phoneme_id_map[sound]) + 1 for sound in phonemes), initial=1))[
            1:
        ]
        ends = np.cumsum(lengths.ravel()).astype(int)[last_ids]
        word_ends = [int(ends[index]) for index in self._last_phonemes(text.split(), phonemes, sounds)]
        return Plan(frames, conditions, word_ends, int(ends[sounds[-1]]))

    def _last_phonemes(self, words: list[str], phonemes: list[str], sounds: list[int]) -> list[int]:
        """Return the index of the phoneme that ends each word."""
        gaps = [a for a, b in pairwise(sounds) if " " in phonemes[a:b]] + sounds[-1:]
        if len(gaps) == len(words):
            return gaps
        # espeak has joined words ("on the") or split one: count each word's sounds instead.
        counts = [sum(sound not in NOT_SOUNDS for sound in self.phonemes(word)) for word in words]
        scale = len(sounds) / max(sum(counts), 1)
        return [sounds[max(round(reached * scale), 1) - 1] for reached in accumulate(counts)]

    def chunks(self, plan: Plan, end: int) -> Iterator[tuple[int, int]]:
        """Yield frame ranges up to `end`: short first, for an early start, then longer, for less overlap."""
        start, size = 0, FIRST_CHUNK_FRAMES
        end = min(end, plan.frames.shape[2])
        while start < end:
            yield start, min(start + size, end)
            start, size = start + size, min(2 * size, LONGEST_CHUNK_FRAMES)

    def vocode(self, plan: Plan, start: int, stop: int) -> Samples:
        """Return the audio of a range of frames."""
        first = max(start - OVERLAP_FRAMES, 0)
        values = [plan.frames[:, :, first : stop + OVERLAP_FRAMES], *plan.conditions]
        names = [given.name for given in self._vocoder.get_inputs()]
        audio: Samples = self._vocoder.run(None, dict(zip(names, values, strict=True)))[0].ravel()
        return audio[(start - first) * self.hop : (stop - first) * self.hop]


def split_voice(name: str, source: Source, folder: Path) -> None:
    """Save a published voice as a planner and a vocoder.

    The planner gives latent frames and each phoneme's length. The vocoder turns frames into sound.
    """
    import onnx
    from onnx.utils import Extractor

    shutil.copyfile(source.file(f"{name}.json"), folder / CONFIG)
    model = onnx.load(source.file(name))
    graph = model.graph
    # A voice with several speakers also feeds the speaker's embedding to its vocoder.
    vocoder_inputs = [
        node.input[0] for node in graph.node if node.name in ("/dec/conv_pre/Conv", "/dec/cond/Conv")
    ]
    lengths = [node.output[0] for node in graph.node if node.op_type == "Ceil"]
    if not vocoder_inputs or len(lengths) != 1:
        raise ValueError("its graph is not that of a Piper voice")
    graph.value_info.extend(
        onnx.helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, [None] * 3)
        for tensor in vocoder_inputs + lengths
    )
    extractor = Extractor(model)
    onnx.save(
        extractor.extract_model([given.name for given in graph.input], lengths + vocoder_inputs),
        folder / PLANNER,
    )
    onnx.save(extractor.extract_model(vocoder_inputs, [graph.output[0].name]), folder / VOCODER)
